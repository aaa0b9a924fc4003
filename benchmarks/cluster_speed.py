"""`predict` on more workers, and on a GPU: python cluster_speed.py DATA [PART ...]."""

import os
import sys
from contextlib import contextmanager
from itertools import count

import numpy as np
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import llknn_pipeline as pipeline
from llknn import LLKNNClassifier, LLKNNCoder
from measure import print_table, run_parts, timed
from workloads import workload


class Job:
    """A workload's stored model, and `predict` on any number of its test rows, start-up aside."""

    def __init__(self, name, data, scratch):
        self.work, self._folder, self._runs = workload(name, data), scratch / name, count()
        self._folder.mkdir()
        np.savez(train := self._folder / "train.npz", X=self.work.training, y=self.work.labels)
        pipeline.fit(train, out=self._folder / "model", top_k=15, **self.work.settings)

    def rows(self, n_rows):
        return np.resize(self.work.test, (n_rows, self.work.test.shape[1]))

    def seconds(self, n_rows, **where):
        if not (test := self._folder / f"test-{n_rows}").exists():
            np.save(self._folder / "test.npy", self.rows(n_rows))
            pipeline.import_data(self._folder / "test.npy", test)
        out = self._folder / f"run-{next(self._runs)}"
        return timed(pipeline.predict, self._folder / "model", test, out=out, **where)[0]

    def seconds_on(self, client, n_workers, n_rows):
        client.cluster.scale(n_workers)
        client.wait_for_workers(n_workers)
        self.seconds(4 * n_workers, cluster=client, block_rows=1)  # Each worker loads the model.
        return self.seconds(n_rows, cluster=client)


@contextmanager
def processes():
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = {"n_workers": 0, "threads_per_worker": 1, "memory_limit": 0, "host": "127.0.0.1"}
    with LocalCluster(**options, **quiet) as cluster, Client(cluster) as client:
        yield client


def overhead(data, scratch):
    """`predict` on 10,000 rows against the bare solves, and two workers against one."""
    rows = []
    for name in ("objects", "coherent", "large"):
        job = Job(name, data, scratch)
        training, samples = job.work.preprocessed()
        samples = np.resize(samples, (10_000, samples.shape[1]))
        with threadpool_limits(1):
            bare = timed(LLKNNCoder(**job.work.coding).fit(training).transform, samples)[0]
        one, two = (job.seconds(10_000, workers=workers) for workers in (1, 2))
        with processes() as client:
            apart = [job.seconds_on(client, workers, 10_000) for workers in (1, 2)]
        figures = [bare, one, one / bare, one / two, apart[0], apart[0] / apart[1]]
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    print_table(
        ["", "bare s", "1 thread s", "ratio", "2 threads", "1 process s", "2 processes"], rows
    )


def scaling(data, scratch):
    """Rows a second with one worker, and how many times that with more; the rows grow with them."""
    sizes, rows = [2**power for power in range(os.cpu_count().bit_length())], []
    jobs = [(name, Job(name, data, scratch), n) for name, n in [("objects", 4096), ("large", 2048)]]
    rates = {(name, kind): [] for name, *_ in jobs for kind in ("threads", "processes")}
    with processes() as client:
        for workers in sizes:
            for name, job, n_rows in jobs:
                n_rows *= workers
                job.seconds(4, workers=1)
                rates[name, "threads"].append(n_rows / job.seconds(n_rows, workers=workers))
                rates[name, "processes"].append(n_rows / job.seconds_on(client, workers, n_rows))
            print(workers, [round(rate[-1]) for rate in rates.values()], file=sys.stderr)
    for title, (one, *more) in rates.items():
        rows.append([", ".join(title), f"{one:.0f}", *(f"{rate / one:.1f}" for rate in more)])
    print_table(["workers", *sizes], rows)


def gpu(data, scratch):
    """Microseconds a raw row with `device="cuda"`, through `predict` and through the estimator."""
    rows, n_rows = [], 16_384
    for name in ("objects", "large"):
        job = Job(name, data, scratch)
        job.seconds(4096, device="cuda")
        times = [job.seconds(n_rows, device="cuda", workers=workers) for workers in (1, 4)]
        model = LLKNNClassifier(**job.work.settings, top_k=15, device="cuda", n_jobs=4)
        model.fit(job.work.training, job.work.labels)
        times.append(timed(model.predict, job.rows(n_rows))[0])
        rows.append([name, *(f"{1e6 * seconds / n_rows:.0f}" for seconds in times)])
    print_table(["", "1 thread", "4 threads", "estimator, 4 threads"], rows)


if __name__ == "__main__":
    run_parts([overhead, scaling, gpu], by_default=[overhead])
