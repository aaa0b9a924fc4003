import pytest

from llknn_cluster import ClusterError, memory

GIB = 2**30


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 4096, "slurm/job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 4096}),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 4096}),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, membership, files):
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory.machine_memory(tmp_path) == 4096


def test_a_default_count_shrinks_and_a_chosen_one_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10 * GIB)
    monkeypatch.setattr(memory, "cpu_count", lambda: 16)
    sizes = {"once_bytes": 2 * GIB, "each_bytes": 2 * GIB}
    assert memory.workers_that_fit(None) == 16
    assert memory.workers_that_fit(None, **sizes) == 3
    assert memory.workers_that_fit(2, **sizes) == 2
    with pytest.raises(ClusterError, match=r"needs 12\.50 GiB.* 10\.00 GiB: use --workers 3"):
        memory.workers_that_fit(4, **sizes)
    with pytest.raises(ClusterError, match="machine with more memory"):
        memory.workers_that_fit(None, once_bytes=9 * GIB)
