import os
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import llknn_pipeline as pipeline
from support.oracles import clustered

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


def opened(browser, report):
    """The page, once it has loaded with no error, dialog or request of its own."""
    page, events = browser.new_page(), []
    for name in ("console", "pageerror", "dialog"):
        page.on(name, events.append)
    page.on(
        "request", lambda request: request.url.startswith("data:") or events.append(request.url)
    )
    page.goto(report.as_uri())
    assert events == [report.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


def test_the_report_is_self_contained_and_users_text_stays_text(browser, cli, tmp_path):
    rows, labels = clustered(120, 16, spread=2.5)
    names = np.array([HOSTILE, "</svg>$x^$", "b", "c"])[labels]
    np.savez(
        tmp_path / "data.npz",
        X=np.vstack([rows, rows[:1]]).reshape(-1, 4, 4),
        y=np.r_[names, names[:1]],
    )
    options = ["--test-last", 41, "--compare", "knn", "--top-k", "none", "--no-lift"]
    found = cli.json("evaluate", tmp_path / "data.npz", *options, "--out", tmp_path / "run")
    page = opened(browser, tmp_path / "run/report.html")
    text = page.inner_text("body")
    assert HOSTILE in text
    assert f"{100 * found['baselines']['knn']['accuracy']:.2f}%" in text
    assert "1 test rows are identical" in text
    assert page.locator(".case").count() == min(12, round(41 * (1 - found["accuracy"]))) > 0
    assert page.locator(".case figure img").count() > 0
    repeated = cli.json(*shlex.split(page.inner_text("pre"))[1:])
    assert (repeated["rules"], repeated["settings"]) == (found["rules"], found["settings"])


def test_a_thousand_classes_and_a_sweep_stay_small(browser, tmp_path):
    rows, labels = clustered(2000, 12, n_classes=1000, spread=0.8)
    np.savez(tmp_path / "data.npz", X=rows, y=labels)
    (tmp_path / "job.toml").write_text(
        "paper = {vote = 12.34}\nprotocol = {train_per_class = 1, repeats = 2}\n"
        "settings = {lam = 0.2}\nsweep = {top_k = [1, 2], beta = [0, 1]}"
    )
    pipeline.run(tmp_path / "job.toml", data=tmp_path / "data.npz", out=tmp_path / "run")
    page = opened(browser, tmp_path / "run/report.html")
    assert "12.34%" in page.inner_text("body")
    assert page.locator("svg").count() == 4  # Spread, sweep, confusion and gaps.
    assert "none could be held out" in page.inner_text("body")
    assert (tmp_path / "run/report.html").stat().st_size < 1_000_000


def test_a_prediction_on_photos_has_a_report_that_outlives_its_model(browser, cli, tmp_path):
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(255, size=(8, 9, 9), dtype="u1")
    ):
        for folder in (f"train/{number % 2}", f"new/day{number % 2}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / f"{number}.png")
    cli("fit", tmp_path / "train", "--out", tmp_path / "model")
    assert "accuracy" not in cli.json(
        "predict", tmp_path / "model", tmp_path / "new", "--out", tmp_path / "run"
    )

    def pictured_ids():
        cli("report", tmp_path / "run")
        page = opened(browser, tmp_path / "run/report.html")
        assert "least sure answers" in page.inner_text("body")
        return {text.split()[-1] for text in page.locator("figure:has(img)").all_inner_texts()}

    everything = {f"{number % 2}/{number}.png" for number in range(8)}
    assert pictured_ids() == everything
    (tmp_path / "train/0/2.png").replace(tmp_path / "train/0/0.png")
    assert pictured_ids() == everything - {"0/0.png", "0/2.png"}
    shutil.rmtree(tmp_path / "train")
    assert pictured_ids() == set()
    shutil.rmtree(tmp_path / "model")
    cli("report", tmp_path / "run", "--out", tmp_path / "page.html")
    text = opened(browser, tmp_path / "page.html").inner_text("body")
    assert "Predicted classes" in text
    assert "cannot be shown" in text
