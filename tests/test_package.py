"""The distribution as a whole: its start-up, and what a wheel holds."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, **options)


def test_help_loads_nothing_heavy():
    script = "import sys, llknn_pipeline.cli; print(*sys.modules)"
    assert not {"numpy", "dask", "zarr", "numba", "rich"} & set(python("-c", script).split())


def test_a_wheel_runs_the_main_job_with_no_place_for_a_cache(tmp_path, digits_csv):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    # Files where numba wants folders: that stops root too.
    for package in ("llknn", "llknn/solvers"):
        (tmp_path / "site" / package / "__pycache__").touch()
    (tmp_path / "file").touch()
    env = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "XDG_CACHE_HOME": str(tmp_path / "file"),
    }
    env.pop("NUMBA_CACHE_DIR", None)
    script = (
        "import llknn, llknn_pipeline as p; "
        f"result = p.evaluate({str(digits_csv)!r}, test_last=200, out='run'); "
        "print(llknn.__file__, result['accuracy'])"
    )
    origin, accuracy = python(
        "-c", script, env=env, cwd=tmp_path, stderr=subprocess.DEVNULL
    ).split()
    assert origin.startswith(str(tmp_path))
    assert float(accuracy) > 0.9
    assert (tmp_path / "run/report.html").exists()
