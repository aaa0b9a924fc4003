"""What people read: help, summaries and progress."""

import re

import numpy as np

import llknn_pipeline as pipeline
from llknn_pipeline.cli import progress
from support.clusters import wait_until
from support.oracles import clustered

JARGON = re.compile(r"TAR|FAR|\btar\b|working-set|admm|fista|[Gg]ap\b")


def test_help_comes_in_groups_with_the_common_options_first(cli):
    text = cli("evaluate", "--help").stdout
    first_group = text[text.index("Common options:") : text.index("Splitting:")]
    assert all(option in first_group for option in ("--labels", "--test ", "--out", "--tune"))
    assert first_group.count("\n  -") < 15
    assert text.index("--lam") > text.index("Settings: Coding") < text.index("--mfa-ridge")


def test_summaries_speak_plainly_unless_asked_or_beside_a_paper(cli, files):
    rows, labels = clustered(80, 6)
    np.savez(files / "two.npz", X=rows, y=labels % 2)
    (files / "sweep.toml").write_text('data = "two.npz"\n[sweep]\ntop_k = [1, 2]')
    (files / "paper.toml").write_text('data = "two.npz"\n[paper]\nvote = 90')
    plain = cli("evaluate", files / "two.npz", "--out", files / "run").stdout
    assert re.search(r"^llknn +\d+\.\d\d%", plain, re.MULTILINE)
    assert "top 5" not in plain
    assert "top-5" not in (files / "run/report.html").read_text()
    plain += cli("fit", files / "two.npz", "--out", files / "model").stdout
    plain += cli("run", files / "sweep.toml").stdout
    assert not JARGON.search(plain)
    for command in (["info", files / "run", "--details"], ["run", files / "paper.toml"]):
        assert len(set(JARGON.findall(cli(*command).stdout))) >= 4


def test_every_stage_is_reported_from_its_start_to_its_end(files):
    def stages(command, *arguments, **options):
        calls = {}
        command(
            *arguments,
            **options,
            on_progress=lambda stage, *counts: calls.setdefault(stage, []).append(counts),
        )
        for counts in calls.values():
            assert counts[0][0] == 0
            assert counts[-1][0] == counts[-1][1]
            assert all(0 <= done <= total > 0 for done, total in counts)
        return calls

    rows, labels = clustered(1200, 6)
    np.savez(files / "many.npz", X=rows, y=labels)
    assert list(stages(pipeline.fit, files / "many.npz", out=files / "model")) == ["read", "fit"]
    assert stages(pipeline.audit, files / "model")["audit"][-3:] == [(1, 3), (2, 3), (3, 3)]
    outputs = {"out": files / "run", "export": files / "labels.csv"}
    found = stages(pipeline.evaluate, files / "train.npz", **outputs)
    assert list(found) == ["read", "solve", "export", "report"]


def test_a_log_gets_lines_during_a_long_step_that_reports_nothing(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.05)
    logged = []
    with progress.progress() as on_progress:
        on_progress("fit", 0, 1)
        wait_until(lambda: logged.extend(capsys.readouterr().err.splitlines()) or len(logged) > 2)
    assert logged[-1].endswith(" llknn fit: 0 of 1")
