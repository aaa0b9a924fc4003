"""The examples of the README and of docs/. A page's blocks run in order, in one folder."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import textwrap
import tomllib
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import llknn
import llknn_pipeline
from llknn_cluster.networked.files import read_file
from llknn_pipeline.cli import main
from llknn_pipeline.job_file import read_job
from llknn_pipeline.sweep import points_of
from support.exports import read_export
from support.oracles import clustered
from support.texts import made_up, save_encoder, save_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# A command or a Python block that matches one of these is not run, but its options are checked.
NEEDS = {
    "a GPU": r"""device[ =]+["']?cuda""",
    "a network": r"""--embed\b|\bembed=|\b(?!tcp|tls)\w+://""",
    "a remote scheduler": r"""\b(tcp|tls)://|cluster[ =]+["']?(?!local|threads)[\w/]""",
    "benchmark data": r"pipeline/jobs/|\bDATA\b",
}
# Beside llknn, only these programs run. The others install things or start servers.
FILE_TOOLS = {"cat", "cp", "cut", "echo", "head", "ls", "mkdir", "mv", "sed", "sort", "tail", "wc"}

SENTENCE_ENCODER = "sentence-transformers/all-mpnet-base-v2"

FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LLKNN_CALL = re.compile(r"(?:^|[\s/])llknn +([a-z-].*?)(?: +\d?[|;&<>].*)?$")
OUTPUT_NAME = re.compile(r"(--out|--export|\bout=|\bexport=|>) *\S+")


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int


def blocks_of(text):
    return [
        Block(found[1], textwrap.dedent(found[2]), text.count("\n", 0, found.start()) + 1)
        for found in FENCED.finditer(text)
    ]


def can_run_here(example):
    if Path(SENTENCE_ENCODER).is_dir():  # A folder of its name stands in for the hub's.
        example = re.sub(r"--embed\b|\bembed=", "", example)
    return not any(re.search(pattern, example) for pattern in NEEDS.values())


# Stand-ins for the reader's own files.

ROWS, LABELS = clustered(120, 8, spread=1.0)


def write_table(name):
    header = ",".join([*(f"x{column}" for column in range(ROWS.shape[1])), "label"])
    np.savetxt(name, np.column_stack([ROWS, LABELS]), "%g", ",", header=header, comments="")


def write_images(folder, names):
    random = np.random.default_rng(list(folder.encode()))
    for name in names:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(path)


def write_labelled_images(folder):
    write_images(folder, [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(8)])


def write_model(name, of_images=False):
    source = "stand-in/" if of_images else "stand-in.csv"
    (write_labelled_images if of_images else write_table)(source)
    llknn_pipeline.fit(source, out=name)


def write_run(name):
    write_model("stand-in.zarr")
    llknn_pipeline.predict("stand-in.zarr", "stand-in.csv", out=name, keep_codes=True)


def make_missing_inputs(example):
    makers = {
        "features.csv": write_table,
        "inbox.csv": write_table,
        "features.npz": lambda name: np.savez(name, X=ROWS, y=LABELS),
        "faces/": write_labelled_images,
        "photos/": write_labelled_images,
        "new_photos/": lambda name: write_images(name, ["cat.jpg", "dog.jpg"]),
        "model.zarr": lambda name: write_model(name, of_images="photos/" in example),
        "run.zarr": write_run,
    }
    named = set(re.findall(r"[\w./]+", OUTPUT_NAME.sub("", example)))
    for name in sorted(named & makers.keys()):
        if not Path(name).exists():
            makers[name](name)


class Reader:
    """Follows one page, as someone would who types it in."""

    def __init__(self, has_own_files):
        self._has_own_files = has_own_files
        self._namespace = {"X_train": ROWS[20:], "y_train": LABELS[20:]}
        self._namespace |= {"X_test": ROWS[:20], "y_test": LABELS[:20]}

    def follow(self, block):
        if block.language == "python":
            self._python(block.text)
        elif block.language == "toml":
            check_toml(block.text)
        elif block.language in ("sh", "crontab"):
            for line in block.text.replace("\\\n", " ").splitlines():
                self._shell(re.sub(r"(^|\s)#.*", "", line).strip(), block.language)

    def _python(self, source):
        check_keywords(source)
        if can_run_here(source):
            self._prepare(source)
            exec(source, self._namespace)

    def _shell(self, line, language):
        program = line.partition(" ")[0]
        if call := LLKNN_CALL.search(line):
            arguments = shlex.split(call[1])
            if language == "sh" and can_run_here(line):
                self._prepare(line)
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"
            else:
                check_options(arguments)
        elif program == "cd":
            os.chdir(shlex.split(line)[1])
        elif program in FILE_TOOLS:
            subprocess.run(["sh", "-c", line], check=True)

    def _prepare(self, example):
        if self._has_own_files:
            make_missing_inputs(example)


def check_options(arguments):
    name, *options = arguments
    context = click.Context(main)
    command = main.get_command(context, name)
    assert command, f"llknn has no command {name}"
    for key_file in (Path(word) for word in options if word.endswith((".pem", ".key"))):
        if not key_file.is_absolute():  # The options insist that their files exist.
            key_file.parent.mkdir(parents=True, exist_ok=True)
            key_file.touch()
    command.make_context(name, options, parent=context)


def check_keywords(source):
    """Each of llknn's classes and functions takes the keywords that `source` gives it."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in llknn.__all__:
            keywords = dict.fromkeys(keyword.arg for keyword in node.keywords if keyword.arg)
            inspect.signature(getattr(llknn, node.func.id)).bind_partial(**keywords)


def check_toml(text):
    """Save the file, under the name in its first line if that is a comment, and read it."""
    named = re.match(r"# (\S+\.toml)\n", text)
    name = named[1] if named else "example.toml"
    Path(name).write_text(text)
    keys = tomllib.loads(text)
    if "class" in keys:
        read_file(name, timeout=1)
    elif "model" in keys:
        read_job(name)
    else:
        points_of(read_job(name), {}, has_test=False)  # This checks the settings and the sweep.


def follow_page(text, name, has_own_files=True):
    reader = Reader(has_own_files)
    for block in blocks_of(text):
        try:
            reader.follow(block)
        except Exception as error:
            raise AssertionError(f"{name}, line {block.line}: {error}") from error


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/digits.csv").write_bytes((ROOT / "data/digits.csv").read_bytes())
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in ("tutorial.md", "texts.md")],
    ids=lambda page: page.name,
)
def test_the_examples_work(page):
    follow_page(page.read_text(), page.name)


def test_the_page_on_texts_labels_them():
    save_encoder(Path(SENTENCE_ENCODER))
    (texts, labels), (new_texts, new_labels) = made_up(45), made_up(6, seed=1)
    save_table(Path("tickets.csv"), text=texts, category=labels)
    save_table(Path("new_tickets.csv"), text=new_texts)
    follow_page((ROOT / "docs/texts.md").read_text(), "texts.md", has_own_files=False)
    assert [row["label"] for row in read_export(Path("labels.csv"))] == new_labels
    assert Path("trial.zarr/report.html").exists() and Path("from_frame.zarr").exists()


def test_the_tutorial_needs_only_a_clone_and_ends_as_it_says():
    follow_page((ROOT / "docs/tutorial.md").read_text(), "tutorial.md", has_own_files=False)
    nightly, first = (path.read_text().splitlines()[1:] for path in sorted(Path().glob("labels/*")))
    assert (len(first), len(nightly)) == (200, 97)
    assert min(first, key=lambda row: float(row.split(",")[2])).startswith('105,"7"')


@pytest.mark.parametrize(
    ("language", "example", "cause"),
    [
        ("sh", "llknn evaluate missing.csv", "missing.csv"),
        ("sh", "llknn evaluate features.csv --device cuda \\\n  --fold 3", "--fold"),
        ("crontab", "0 2 * * * cd /srv && bin/llknn start job.toml >>log 2>&1", "no command start"),
        ("python", "from llknn import Classifier", "cannot import"),
        ("python", "LLKNNClassifier(device='cuda', jobs=4)", "jobs"),
        ("toml", "[settings]\nlambda = 0.1", "lambda"),
        ("toml", "class = 'distributed.LocalCluster'\nsize = 2", "size"),
    ],
)
def test_a_wrong_example_is_found(language, example, cause):
    with pytest.raises(AssertionError, match=rf"(?s)page.md, line 2: .*{cause}"):
        follow_page(f"Text.\n```{language}\n{example}\n```\n", "page.md")
