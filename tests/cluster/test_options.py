"""Options and files that are refused before anything starts."""

import click
import pytest
from click.testing import CliRunner

from llknn_cluster import ClusterOptions, ClusterUsageError, open_cluster
from llknn_pipeline.cli.cluster_options import cluster_options

LOCAL = "class: distributed.LocalCluster\n"


def refusal(**options):
    with pytest.raises(ClusterUsageError) as caught, open_cluster(ClusterOptions(**options)):
        pass
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 0}, "at least 1"),
        ({"timeout": float("nan")}, "positive"),
        ({"dashboard": 8787}, "needs --cluster local"),
        ({"cluster": "local", "dashboard": 70000}, "port number"),
        ({"cluster": ""}, "is not threads"),
        ({"cluster": "thread"}, "is not threads"),
        ({"cluster": "missing.toml"}, "existing file"),
        ({"cluster": "https://me:hunter2@127.0.0.1/x.json"}, "is not threads"),
        ({"cluster": "tcp://me:hunter2@127.0.0.1:1"}, "HOST:PORT"),
        ({"cluster": "tcp://127.0.0.1:port"}, "HOST:PORT"),
        ({"cluster": "tcp://127.0.0.1:1", "workers": 2}, "sizes only"),
        ({"cluster": "tcp://127.0.0.1:1", "tls_ca_file": "a", "tls_cert": "b"}, "need a tls://"),
        ({"cluster": "tls://127.0.0.1:1"}, "needs --tls-ca-file"),
        ({"cluster": "tls://127.0.0.1:1", "tls_key": "a"}, "needs both"),
        ({"cluster": "tls://127.0.0.1:1", "tls_ca_file": "a", "tls_cert": "b"}, "cannot load"),
        ({"cluster": 3}, "Client"),
    ],
)
def test_bad_options(options, cause):
    assert cause in refusal(**options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kwargs: {token: hunter2", "not valid YAML or JSON at line 1"),
        ("scale: 2", "neither"),
        ("class: no_such.Cluster", "cannot import no_such.Cluster"),
        ("class: os.getcwd", "not a Dask cluster class"),
        (LOCAL + "size: 2", "unknown key 'size'"),
        (LOCAL + "scale: true", "must be of type int"),
        (LOCAL + "scale: 0", "at least 1"),
        (LOCAL + "scale: 1\nadapt: {}", "not both"),
        (LOCAL + "kwargs: {n_workers: 0}", "asks for no workers"),
        (LOCAL + "adapt: {most: 2}", "unknown key 'most'"),
        ("class: dask_jobqueue.SLURMCluster\nscale: 1", "set 'interface'"),
        ("class: dask_jobqueue.local.LocalCluster\nscale: 1", "refuses its kwargs"),
    ],
)
def test_bad_cluster_files(tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.yaml").write_text(text)
    assert cause in refusal(cluster="cluster.yaml")


def test_a_command_receives_one_keyword():
    @click.command()
    @click.option("--before")
    @cluster_options
    @click.option("--after")
    def command(**keywords):
        received.update(keywords)

    received = {}
    CliRunner().invoke(command, "--cluster local --workers 3 --timeout 5 --before a --after b")
    expected = ClusterOptions("local", workers=3, timeout=5)
    assert received == {"before": "a", "after": "b", "cluster": expected}
    assert CliRunner().invoke(command, "--workers 0").exit_code == 2
