import sys
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import llknn_pipeline as pipeline
from llknn_pipeline.features import network as network_module
from llknn_pipeline.form import Form
from support.input_files import load, refusal

torch = pytest.importorskip("torch", reason="needs the 'embed' extra")
transformers = pytest.importorskip("transformers", reason="needs the 'embed' extra")


@pytest.fixture
def photos(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    for name, values in (("colour", noise), ("grey", noise[:, :, 0])):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(values).save(tmp_path / "photos" / name / "a.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_features_are_the_networks_and_new_photos_need_no_option(photos, name):
    dataset = load(photos, embed=name)
    assert len(dataset.form.recipe.revision) == 40
    images = [Image.open(photos / path).convert("RGB") for path in dataset.ids()]
    inputs = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(
        images, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output.flatten(1)
    np.testing.assert_allclose(dataset.features(), expected, atol=1e-3)
    new = load(photos / "grey", labelled=False, like=dataset.form)
    np.testing.assert_allclose(new.features(), expected[1:], atol=1e-3)


def save_small_vit(folder, seed):
    """Like the published ViT classifiers, it has no weights for its pooler."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    return model


def test_a_network_with_no_pooler_gives_its_class_token(photos, tmp_path):
    model = save_small_vit(tmp_path / "vit", 0)
    dataset = load(photos, embed=tmp_path / "vit")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "vit", backend="pil")
    with torch.no_grad():
        output = model.vit(**processor(Image.open(photos / "colour/a.png"), return_tensors="pt"))
    np.testing.assert_allclose(dataset.features()[0], output.last_hidden_state[0, 0], atol=1e-4)


def test_other_weights_than_in_training_are_refused(photos, tmp_path):
    save_small_vit(tmp_path / "one", 0)
    save_small_vit(tmp_path / "other", 1)
    like = load(photos, embed=tmp_path / "one").form
    assert "'checkpoint'" in refusal(photos, like=like, embed=tmp_path / "other")


def test_a_folder_that_holds_no_network(photos):
    assert "cannot read the network" in refusal(photos, embed=photos)


def save_small(folder, kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(**sizes)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    return model


def test_a_network_that_masks_at_random_is_refused(photos, tmp_path):
    save_small(tmp_path / "mae", "ViTMAE")
    assert "other features for the same image" in refusal(photos, embed=tmp_path / "mae")


def test_a_network_with_no_class_token_gives_the_mean_of_its_patches(photos, tmp_path):
    vision = save_small(tmp_path / "jepa", "IJepa")
    dataset = load(photos, embed=tmp_path / "jepa")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "jepa", backend="pil")
    with torch.no_grad():
        output = vision(**processor(Image.open(photos / "colour/a.png"), return_tensors="pt"))
    np.testing.assert_allclose(
        dataset.features()[0], output.last_hidden_state[0].mean(0), atol=1e-4
    )


def test_a_network_is_still_accepted_after_its_library_renames_its_weights(
    photos, tmp_path, monkeypatch
):
    save_small_vit(tmp_path / "vit", 0)
    before, state_dict = load(photos, embed=tmp_path / "vit"), transformers.ViTModel.state_dict

    def renamed(self, *arguments, **keywords):
        weights = state_dict(self, *arguments, **keywords)
        is_ours = sys._getframe(1).f_globals is vars(network_module)
        return {key[::-1] + key: weights[key] for key in weights} if is_ours else weights

    network_module._loaded.clear()
    monkeypatch.setattr(transformers.ViTModel, "state_dict", renamed)
    after = load(photos, like=before.form)
    assert after.form.recipe.weights != before.form.recipe.weights
    assert (after.features() == before.features()).all()


def test_a_model_of_format_1_knows_a_hubs_network_by_its_commit(photos):
    stored = load(photos, embed="facebook/dinov2-small").form.to_json()
    del stored["recipe"]["checkpoint"], stored["recipe"]["depth"]
    stored["recipe"]["weights"] = "under other names"
    like = Form.from_json(stored)
    assert like.to_json() == stored
    new = load(photos, like=like)
    assert (new.n_rows, new.form.to_json()["recipe"]["depth"]) == (2, None)


def test_the_recipe_is_stored_and_fingerprinted_as_released(photos, tmp_path):
    save_small_vit(tmp_path / "vit", 0)
    form = load(photos, embed=tmp_path / "vit").form
    keys = ["embed", "revision", "checkpoint", "weights", "pooling", "depth", "preprocessing"]
    assert list(form.to_json()["recipe"]) == keys
    assert set(keys) - set(form.identity()["recipe"]) == {"checkpoint", "depth"}


def test_a_network_and_grey_pixels_do_not_mix(photos, tmp_path):
    save_small_vit(tmp_path / "vit", 0)
    embedded, grey = load(photos, embed=tmp_path / "vit").form, load(photos).form
    assert "another 'embed'" in refusal(photos, like=embedded, image_size="4")
    assert "another 'embed'" in refusal(photos, like=grey, embed=tmp_path / "vit")


def test_progress_begins_before_the_network_loads(photos, tmp_path):
    save_small_vit(tmp_path / "vit", 0)
    network_module._loaded.clear()
    steps = []

    def note(stage, done, total):
        steps.append((done, total, bool(network_module._loaded)))

    pipeline.import_data(photos, tmp_path / "out", embed=tmp_path / "vit", on_progress=note)
    assert steps == [(0, 1, False), (0, 1, True), (1, 1, True)]


def test_features_do_not_depend_on_torchs_threads(photos, tmp_path):
    usual, digests = torch.get_num_threads(), []
    for count in (1, 4):
        torch.set_num_threads(count)
        network_module._loaded.clear()
        out = tmp_path / f"with-{count}"
        digests.append(pipeline.import_data(photos, out, embed="facebook/dinov2-small")["digest"])
        assert torch.get_num_threads() == count
    torch.set_num_threads(usual)
    assert digests[0] == digests[1]


def test_a_timm_network_loads_or_names_its_extra(photos):
    name = "timm/resnet18.a1_in1k"
    if not find_spec("timm"):
        assert "'timm' extra" in refusal(photos, embed=name)
        return
    import timm

    network = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        expected = network(prepare(Image.open(photos / "colour/a.png"))[None])
    np.testing.assert_allclose(load(photos, embed=name).features()[:1], expected, atol=1e-3)
