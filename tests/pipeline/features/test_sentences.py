import json
import shutil

import numpy as np
import pytest

import llknn_pipeline as pipeline
from llknn_cluster import ClusterOptions, open_cluster
from llknn_pipeline.features import sentences
from llknn_pipeline.features.sentences import SentenceExtractor, SentenceRecipe
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from support.exports import read_export
from support.input_files import load, refusal, save_images
from support.texts import MAX_TOKENS, made_up, save_encoder, save_table

TEXTS, LABELS = made_up(30)


@pytest.fixture
def table(tmp_path):
    return save_table(tmp_path / "train.csv", text=TEXTS, label=LABELS)


@pytest.fixture
def embedded(monkeypatch):
    """The texts that have been given to a network."""
    texts, extract = [], SentenceExtractor.extract

    def extracting(self, prepared):
        texts.extend(each.text for each in prepared)
        return extract(self, prepared)

    monkeypatch.setattr(SentenceExtractor, "extract", extracting)
    return texts


def test_a_published_network_gives_the_librarys_features(table):
    library = pytest.importorskip("sentence_transformers")
    name = "intfloat/e5-small-v2"
    dataset = load(table, embed=name)
    expected = library.SentenceTransformer(name, device="cpu").encode(TEXTS, prompt="query: ")
    np.testing.assert_allclose(dataset.features(), expected, atol=1e-5)
    assert (len(dataset.form.recipe.revision), dataset.form.recipe.max_tokens) == (40, 512)


def test_new_texts_get_the_training_prompt_and_need_no_option(table, tmp_path):
    prompts = {"query": "fee: ", "document": "bank: "}
    model = save_encoder(tmp_path / "net", dense=True, prompts=prompts)
    training = load(table, embed=tmp_path / "net")
    assert training.form.recipe.prompt == "fee: "
    new = load(save_table(tmp_path / "new.csv", text=TEXTS[:3]), False, training.form)
    expected = model.encode(TEXTS, prompt_name="query")
    assert not np.allclose(expected, model.encode(TEXTS), atol=1e-3)
    np.testing.assert_allclose(training.features(), expected, atol=1e-5)
    np.testing.assert_allclose(new.features(), expected[:3], atol=1e-5)


def test_long_texts_are_counted_and_copies_are_embedded_once(
    encoder, tmp_path, embedded, monkeypatch
):
    monkeypatch.setattr(SentenceRecipe, "rows_per_block", 4)
    fitting, book = "card " * (MAX_TOKENS - 3) + "pin", "rate fee " * 100_000 + "end"
    spaced = "card" + " " * 5000 + "lost"
    texts = [book, *TEXTS[:9], fitting, f"{fitting} pin", spaced, TEXTS[1], book]
    dataset = load(save_table(tmp_path / "a.csv", text=texts), None, embed=encoder.folder)
    features = dataset.features()
    np.testing.assert_allclose(features, encoder.model.encode(texts), atol=1e-5)
    np.testing.assert_array_equal(features[-2:], features[[2, 0]])
    assert len(embedded) == len(texts) - 2
    assert dataset.count_cut_short() == 3
    assert any(note.startswith("texts cut short: 3 of 15") for note in dataset.notes)


def test_an_import_resumes_and_its_threads_change_nothing(encoder, table, tmp_path, monkeypatch):
    def digest_of(out, n_threads):
        with open_cluster(ClusterOptions(cluster="threads", workers=n_threads)) as runner:
            options, intake = ReadOptions(embed=encoder.folder), Intake(runner)
            return ingest(str(table), str(out), options, labelled=True, intake=intake).digest

    monkeypatch.setattr(SentenceRecipe, "rows_per_block", 5)
    whole = digest_of(tmp_path / "whole", 3)
    extract, sizes, stop_after = SentenceExtractor.extract, [], 4

    def extracting(self, prepared):
        if len(sizes) == stop_after:
            raise KeyboardInterrupt
        sizes.append(len(prepared))
        return extract(self, prepared)

    monkeypatch.setattr(SentenceExtractor, "extract", extracting)
    with pytest.raises(KeyboardInterrupt):
        digest_of(tmp_path / "resumed", 1)
    stop_after = None
    assert digest_of(tmp_path / "resumed", 1) == whole
    assert sum(sizes) == len(TEXTS)
    assert not list(tmp_path.glob("resumed/markers/texts-*"))


def test_a_scheduled_pass_embeds_only_new_rows(encoder, table, tmp_path, embedded):
    model, runs = tmp_path / "model", tmp_path / "runs"
    pipeline.fit(table, out=model, embed=encoder.folder, cluster="threads")
    runs.mkdir()
    texts, _ = made_up(8, seed=1)

    def one_pass(name, ids, texts):
        embedded.clear()
        inbox, export = save_table(tmp_path / "inbox.csv", id=ids, text=texts), f"{name}.csv"
        options = {"out": runs / name, "export": tmp_path / export, "skip_done": runs}
        pipeline.predict(model, inbox, cluster="threads", **options)
        return [row["id"] for row in read_export(tmp_path / export)]

    assert one_pass("first", "abcde", texts[:5]) == list("abcde")
    changed = [texts[5], texts[1], texts[6], texts[0], texts[0]]
    assert one_pass("second", "fbcag", changed) == list("fcg")
    assert embedded == [texts[5], texts[6], texts[0]]
    assert one_pass("third", "fbcag", changed) == embedded == []

    assert pipeline.explain(model, tmp_path / "inbox.csv", id="c")["id"] == "c"
    assert embedded == [texts[6]]


def test_another_network_than_in_training_is_refused(table, tmp_path):
    save_encoder(tmp_path / "net")
    like = load(table, embed=tmp_path / "net").form
    shutil.copytree(tmp_path / "net", tmp_path / "moved")
    assert load(table, like=like, embed=tmp_path / "moved").n_rows == len(TEXTS)
    save_encoder(tmp_path / "net", seed=1)
    sentences._loaded.clear()  # As in a new process.
    assert "another 'checkpoint'" in refusal(table, like=like)
    assert "another 'checkpoint'" in refusal(table, like=like, embed=tmp_path / "net")
    photos = save_images(tmp_path / "photos", ["a/1.png", "b/1.png"])
    assert "fitted on texts" in refusal(photos, like=like)


def test_pickles_foreign_code_and_absent_weights_are_refused(table, tmp_path):
    save_encoder(folder := tmp_path / "net", dense=True)

    def edited(name, change):
        copy = shutil.copytree(folder, tmp_path / name)
        content = json.loads((copy / name).read_text())
        change(content)
        (copy / name).write_text(json.dumps(content))
        return copy

    deeper = edited("config.json", lambda config: config.update(num_hidden_layers=2))
    assert "has no weights for" in refusal(table, embed=deeper)
    custom = edited("modules.json", lambda modules: modules[1].update(type="own.Pooling"))
    assert "code that is never run" in refusal(table, embed=custom)
    (folder / "2_Dense/model.safetensors").rename(folder / "2_Dense/pytorch_model.bin")
    assert "pickle" in refusal(table, embed=folder)
    assert "cannot read the network" in refusal(table, embed=folder / "2_Dense")


def test_a_missing_extra_is_named(table, monkeypatch):
    monkeypatch.setattr(sentences, "find_spec", lambda name: None)
    assert "llknn's 'text' extra" in refusal(table, embed="network")
