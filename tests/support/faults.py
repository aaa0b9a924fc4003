"""Seeded faults, dealt to real `llknn` commands. The same command must then finish the run,
with the results of an undisturbed one."""

import json
import random
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from support.clusters import TESTS, dask_scheduler, family, has_ended, python_process, wait_until

LLKNN = Path(sys.executable).with_name("llknn")
DIGITS = TESTS.parent / "data/digits.csv"
_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
_HANG_SECONDS = 300
_TRIES = 5


class FaultMissedError(Exception):
    """The run ended before the fault could strike, so the case has shown nothing."""


def llknn(*arguments):
    """Run a command that must succeed, and return its JSON."""
    command = [LLKNN, *map(str, arguments), "--json"]
    outcome = subprocess.run(command, timeout=_HANG_SECONDS, **_PIPES)
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout)


def marker_count(run):
    return len(list(run.glob("markers/*/zarr.json")))


def result_files(run):
    files = (path for path in run.glob("results/**/*") if path.is_file())
    return sorted(path for path in files if path.suffix != ".partial")


def results(run):
    return {path.relative_to(run): path.read_bytes() for path in result_files(run)}


@dataclass(frozen=True)
class Job:
    """A command, and what it leaves when nothing disturbs it."""

    arguments: tuple
    run: Path
    summary: dict


def undisturbed_jobs(folder):
    data, model = folder / "digits.zarr", folder / "model.zarr"
    (folder / "digits.csv").write_text("\n".join(DIGITS.read_text().splitlines()[:481]))
    llknn("import", folder / "digits.csv", data)
    llknn("fit", data, "--out", model)
    commands = {
        "predict": ("predict", model, data, "--block-rows", 30),
        "evaluate": ("evaluate", data, "--folds", 2, "--block-rows", 30),
    }
    return [
        Job(arguments, folder / name, llknn(*arguments, "--out", folder / name))
        for name, arguments in commands.items()
    ]


class Case:
    """One job in a folder of its own, with the cluster options that a fault has chosen."""

    def __init__(self, job, folder, rng, stack):
        self.job, self.folder, self.rng, self.stack = job, folder, rng, stack
        self.run = folder / "disk/run"
        self.options = ["--workers", rng.choice([1, 2, 4])]
        self.run.parent.mkdir(parents=True)

    @property
    def arguments(self):
        return [*self.job.arguments, "--out", self.run, *self.options]

    @contextmanager
    def driver_midway(self):
        """The driver, once it has finished a random number of its blocks."""
        blocks = self.rng.randint(1, marker_count(self.job.run) // 2)
        with python_process(LLKNN, *self.arguments, **_PIPES) as driver:
            wait_until(lambda: marker_count(self.run) >= blocks or driver.poll() is not None)
            if driver.poll() is not None:
                assert driver.returncode == 0, driver.stderr.read()
                raise FaultMissedError
            yield driver

    def require_unfinished(self):
        if marker_count(self.run) == marker_count(self.job.run):
            raise FaultMissedError

    def use_scheduler(self, workers):
        scheduler = self.stack.enter_context(dask_scheduler(workers=workers))
        # Through a file, so that the command stays the same when the scheduler does not.
        shutil.copy(scheduler.file, self.folder / "scheduler.json")
        self.options = ["--cluster", self.folder / "scheduler.json"]
        return scheduler

    def verify(self):
        summary = llknn(*self.arguments)
        expected = results(self.job.run)
        assert expected
        assert results(self.run) == expected
        for figure in ("rules", "max_gap", "unconverged", "n_test"):
            assert summary.get(figure) == self.job.summary.get(figure), figure
        status = llknn("status", self.run)
        assert (status["state"], status["blocks_done"]) == ("complete", status["blocks_total"])


def _failed_plainly(status, stderr, cause=""):
    if status == 0:
        raise FaultMissedError
    assert status == 1 and cause in stderr and "Traceback" not in stderr, (status, stderr)


def _ending(driver):
    _, stderr = driver.communicate(timeout=_HANG_SECONDS)
    return driver.returncode, stderr


def signal_driver(case, number, cluster="threads"):
    if cluster == "local":
        case.options = ["--cluster", "local", "--workers", 2]
    with case.driver_midway() as driver:
        processes = family(driver.pid)
        driver.send_signal(number)
        ending = _ending(driver)
        wait_until(lambda: all(map(has_ended, processes)))
    case.require_unfinished()
    if number == signal.SIGTERM:
        _failed_plainly(*ending)


def replace_worker(case):
    """The only worker dies, and the same driver finishes on its replacement."""
    scheduler = case.use_scheduler(workers=0)
    with scheduler.worker(threads=2) as worker, case.driver_midway() as driver:
        worker.kill()
        case.require_unfinished()
        case.stack.enter_context(scheduler.worker(wait=False))
        status, stderr = _ending(driver)
    assert status == 0, stderr


def kill_scheduler(case):
    """Its worker is left running, and may still write while the next run begins."""
    scheduler = case.use_scheduler(workers=1)
    with case.driver_midway() as driver:
        scheduler.process.kill()
        _failed_plainly(*_ending(driver), cause="scheduler")
    case.use_scheduler(workers=1)


def damage_chunk(case, damage):
    """In a complete run or an interrupted one."""
    if case.rng.random() < 0.5:
        shutil.copytree(case.job.run, case.run)
    else:
        signal_driver(case, signal.SIGKILL)
    if not (chunks := [path for path in result_files(case.run) if path.name != "zarr.json"]):
        raise FaultMissedError
    for chunk in case.rng.sample(chunks, min(3, len(chunks))):
        damage(chunk, case.rng)


def _delete(chunk, rng):
    chunk.unlink()


def _truncate(chunk, rng):
    chunk.write_bytes(chunk.read_bytes()[: rng.randrange(chunk.stat().st_size)])


def _flip_bit(chunk, rng):
    content = bytearray(chunk.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    chunk.write_bytes(content)


def fill_disk(case):
    """A small tmpfs in a mount namespace of its own; without one, a limit on file size."""
    disk, copy = case.run.parent, case.folder / "copy"
    needed = sum(path.stat().st_blocks * 512 for path in case.job.run.rglob("*") if path.is_file())
    mount = f'mount -t tmpfs -o size={int(needed * case.rng.uniform(0.02, 0.98))} none "$0"'
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if shutil.which("unshare") and subprocess.run([*shell, mount, disk], **_PIPES).returncode == 0:
        script, cause = f'{mount} && "$@"', "No space left"
    else:
        shell, script, cause = ["sh", "-c"], '(ulimit -f 1 && exec "$@")', "File too large"
    script = f'copy=$1; shift; {script}; status=$?; cp -R "$0" "$copy"; exit $status'
    command = [*shell, script, disk, copy, LLKNN, *map(str, case.arguments)]
    outcome = subprocess.run(command, timeout=_HANG_SECONDS, **_PIPES)
    _failed_plainly(outcome.returncode, outcome.stderr, cause)
    shutil.rmtree(disk)
    copy.rename(disk)


FAULTS = {
    "killed driver": partial(signal_driver, number=signal.SIGKILL),
    "terminated driver": partial(signal_driver, number=signal.SIGTERM),
    "killed driver of local": partial(signal_driver, number=signal.SIGKILL, cluster="local"),
    "terminated driver of local": partial(signal_driver, number=signal.SIGTERM, cluster="local"),
    "replaced worker": replace_worker,
    "killed scheduler": kill_scheduler,
    "deleted chunk": partial(damage_chunk, damage=_delete),
    "truncated chunk": partial(damage_chunk, damage=_truncate),
    "flipped bit": partial(damage_chunk, damage=_flip_bit),
    "full disk": fill_disk,
}


def run_case(jobs, fault, seed, folder):
    """The seed fixes the job, the moment in blocks and the damage. Raises if the run is wrong."""
    rng = random.Random(seed)
    job = rng.choice(jobs)
    for attempt in range(_TRIES):
        with ExitStack() as stack:
            case = Case(job, folder / f"try-{attempt}", rng, stack)
            try:
                FAULTS[fault](case)
            except FaultMissedError:
                continue
            case.verify()
            return
    raise FaultMissedError(f"{fault}: the run ended first, {_TRIES} times")
