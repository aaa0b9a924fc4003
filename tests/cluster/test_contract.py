"""What every kind of cluster does alike."""

import threading
from functools import partial

import pytest

from llknn_cluster import ClusterError, ClusterOptions, Step, open_cluster
from support import steps
from support.clusters import dask_scheduler


@pytest.fixture(scope="module", params=["threads", "local", "tls"])
def runner(request):
    if request.param == "tls":
        with (
            dask_scheduler(tls=True) as scheduler,
            scheduler.worker(threads=2, memory_limit="8GiB", env={"OPENBLAS_NUM_THREADS": "2"}),
            open_cluster(ClusterOptions(scheduler.address, **scheduler.tls)) as runner,
        ):
            assert not runner.shares_disk
            yield runner
    else:
        with open_cluster(ClusterOptions(request.param, workers=2)) as runner:
            assert runner.shares_disk
            yield runner


def test_each_step_is_reported_once_in_the_calling_thread(runner):
    graph, root = steps.counting_graph(100)
    reports = []
    total = runner.run(
        graph, root, on_done=lambda key: reports.append((key, threading.get_ident()))
    )
    assert total == 4950
    assert sorted(reports) == [(key, threading.get_ident()) for key in sorted(graph)]


def test_map_keeps_order_and_takes_items_literally(runner):
    items = [(len, "ab"), "map-0", *range(70)]
    assert runner.map(repr, items) == [repr(item) for item in items]
    assert runner.map(repr, []) == []


@pytest.mark.parametrize("total", [0, 1, 20])
def test_map_counts_its_items_from_zero_in_the_calling_thread(runner, total):
    reports = []

    def on_progress(*counts):
        reports.append((*counts, threading.get_ident()))

    assert runner.map(abs, iter(range(total)), on_progress=on_progress) == list(range(total))
    assert reports == [(done, total, threading.get_ident()) for done in range(total + 1)]


def test_needs_arrive_in_order_and_unneeded_steps_do_not_run(runner):
    graph = {
        "two": Step(partial(int, 2)),
        "five": Step(partial(int, 5)),
        "power": Step(pow, ("two", "five", "five")),
        "unneeded": Step(steps.fail),
    }
    assert runner.run(graph, "power") == 2


def test_the_same_keys_run_again(runner, tmp_path):
    graph = {"step": Step(partial(steps.tally, tmp_path / "calls"))}
    assert [runner.run(graph, "step"), runner.run(graph, "step")] == [1, 2]


def test_a_steps_exception_is_raised_as_itself(runner):
    with pytest.raises(steps.StepError, match="own words"):
        runner.run(*steps.sum_graph([int, steps.fail, int]))


def test_tasks_have_one_blas_thread(runner):
    assert runner.map(steps.blas_threads, range(6)) == [{1}] * 6


def test_what_cannot_fit_is_refused_and_a_later_check_replaces_it(runner):
    with pytest.raises(ClusterError, match=r"needs [\d.]+ PiB"):
        runner.check(probe=int, shared_bytes=2**50, task_bytes=1)
    runner.check(probe=int, shared_bytes=2**20, task_bytes=2**20)
    assert runner.map(abs, [-1]) == [1]
