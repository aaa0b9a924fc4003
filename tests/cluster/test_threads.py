import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from threadpoolctl import threadpool_limits

from llknn_cluster import ClusterOptions, Step, add_tree_reduction, open_cluster
from support import steps

IMPORTS = """
import sys
from llknn_cluster import ClusterOptions, open_cluster
assert not {"dask", "numpy", "llknn", "llknn_pipeline"} & set(sys.modules)
with open_cluster(ClusterOptions()) as runner:
    runner.check(probe=int, shared_bytes=1, task_bytes=1)
    assert runner.map(abs, [-1]) == [1]
assert not {"distributed", "llknn", "llknn_pipeline"} & set(sys.modules)
"""


def test_threads_need_no_distributed_and_ignore_an_inherited_scheduler():
    environment = os.environ | {"DASK_SCHEDULER_ADDRESS": "not an address"}
    subprocess.run([sys.executable, "-c", IMPORTS], check=True, env=environment)


def test_a_failure_waits_for_running_tasks(tmp_path):
    started, written = tmp_path / "started", tmp_path / "written"
    graph, root = steps.sum_graph(
        [partial(steps.slow_write, started, written), partial(steps.fail_after, started)]
    )
    with open_cluster(ClusterOptions(workers=2)) as runner:
        with pytest.raises(steps.StepError):
            runner.run(graph, root)
        assert written.exists()


def test_sigterm_is_an_exception_that_starts_no_more_tasks(tmp_path):
    calls = tmp_path / "calls"
    graph, root = steps.sum_graph([partial(steps.tally, calls)] * 50)
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), open_cluster(ClusterOptions(workers=1)) as runner:
        runner.run(graph, root, on_done=lambda _: signal.raise_signal(signal.SIGTERM))
    assert calls.stat().st_size == 1
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_cluster_opens_outside_the_main_thread():
    def use():
        with open_cluster(ClusterOptions()) as runner:
            return runner.map(abs, [-1])

    with ThreadPoolExecutor() as pool:
        assert pool.submit(use).result() == [1]


def test_the_callers_blas_threads_come_back():
    with threadpool_limits(2), open_cluster(ClusterOptions(workers=3)) as runner:
        assert runner.map(steps.blas_threads, range(20)) == [{1}] * 20
        assert steps.blas_threads(None) == {2}


def test_one_split_is_finished_before_the_next_is_fitted():
    graph, roots = {}, []
    for split in range(4):
        blocks = {f"block-{split}-{i}": Step(abs, (f"fit-{split}",)) for i in range(20)}
        graph |= {f"fit-{split}": Step(int), **blocks}
        roots.append(add_tree_reduction(graph, f"sum-{split}", list(blocks), steps.total))
    done = []
    with open_cluster(ClusterOptions(workers=1)) as runner:
        runner.run(graph, add_tree_reduction(graph, "all", roots, steps.total), on_done=done.append)
    kinds = [key.split("-")[0] for key in done if key.startswith(("fit", "block"))]
    assert kinds == (["fit"] + ["block"] * 20) * 4
