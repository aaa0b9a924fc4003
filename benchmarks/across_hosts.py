"""A partitioned fit and a prediction across hosts, undisturbed and then with faults.

    sudo python benchmarks/across_hosts.py

The scheduler, two workers, the driver and an S3 server each get a network namespace and an empty
temporary folder of their own, and speak TLS. A sixth namespace is their switch, so nothing touches
the machine's own network. It needs root, iproute2, OpenSSL, SeaweedFS's `weed` and the extra `s3`.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import large_data

HOSTS = {
    name: f"10.77.0.{number}"
    for number, name in enumerate(["scheduler", "s3", "driver", "worker1", "worker2"], 1)
}
_SCHEDULER = f"tls://{HOSTS['scheduler']}:8786"
_S3_SERVER = (
    f"weed server -dir=. -ip=127.0.0.1 -master.telemetry=false -volume.max=100 -s3 -s3.port=9000 "
    f"-s3.ip.bind={HOSTS['s3']} -master.volumeSizeLimitMB=512"
).split()
_CUT_SECONDS = 15
# What happens when a stage has done this many tasks.
_FAULTS = {
    ("fit", "assign", 1): ("kill", "worker1"),
    ("fit", "sort", 1): ("cut", "worker2"),
    ("fit", "calibrate", 1): ("cut", "s3"),
    ("predict", "assign", 1): ("cut", "driver"),
    ("predict", "solve", 1): ("kill", "worker2"),
    ("predict", "solve", 3): ("cut", "worker1"),
}


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network:
    def __init__(self, stack, keys):
        self._stack, self._keys, self._prefix, self.workers = stack, keys, f"llknn{os.getpid()}", {}
        self._switch = self._namespace("switch")
        ip("-n", self._switch, "link", "add", "name", "hub", "up", "type", "bridge")
        for host, address in HOSTS.items():
            own = self._namespace(host)
            ip(
                "-n",
                self._switch,
                "link",
                "add",
                host,
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                own,
            )
            ip("-n", self._switch, "link", "set", host, "master", "hub", "up")
            ip("-n", own, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("eth0", "lo"):
                ip("-n", own, "link", "set", device, "up")

    def _namespace(self, host):
        ip("netns", "add", name := f"{self._prefix}-{host}")
        self._stack.callback(ip, "netns", "delete", name)
        return name

    def start(self, host, *command, **options):
        scratch, keys = self._keys / "scratch", self._keys
        variables = {
            name: value for name, value in os.environ.items() if "proxy" not in name.lower()
        }
        variables |= {
            "TMPDIR": str(scratch),
            "AWS_ENDPOINT_URL": f"https://{HOSTS['s3']}:9000",
            "AWS_CA_BUNDLE": f"{keys}/s3.pem",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # `ip netns exec` also gives the process mounts of its own.
        own_disk = ["sh", "-c", 'mount -t tmpfs none "$TMPDIR" && cd "$TMPDIR" && exec "$@"', "sh"]
        within = ["ip", "netns", "exec", f"{self._prefix}-{host}", *own_disk]
        options = options or {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([*within, *map(str, command)], env=variables, **options)
        self._stack.callback(lambda: (process.kill(), process.wait()))
        return process

    def start_dask(self, host, role, *arguments):
        keys = "--tls-cert", self._keys / f"{role}.pem", "--tls-key", self._keys / f"{role}.key"
        private = (
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--tls-ca-file",
            self._keys / "ca.pem",
        )
        return self.start(host, sys.executable, "-m", "dask", role, *arguments, *private, *keys)

    def start_worker(self, host):
        size = "--nthreads", 1, "--memory-limit", "1.1GiB", "--no-nanny"
        self.workers[host] = self.start_dask(
            host, "worker", _SCHEDULER, "--host", HOSTS[host], *size
        )

    def kill(self, host):
        self.workers[host].kill()
        self.start_worker(host)

    def cut(self, host):
        ip("-n", self._switch, "link", "set", host, "down")
        threading.Timer(_CUT_SECONDS, ip, ["-n", self._switch, "link", "set", host, "up"]).start()


def drive(keys):
    """On the driver's host. Prints each step of the disturbed round, and what each round made."""
    import pyarrow.parquet
    import s3fs
    import xxhash

    import llknn_pipeline as pipeline

    store = s3fs.S3FileSystem()
    store.mkdir("bucket")
    block = large_data.clusters(100)
    for name, n_rows in {"train": 700_000, "test": 40_000}.items():
        large_data.write_zarr(f"{name}.zarr", block, n_rows, is_test=name == "test")
        pipeline.import_data(f"{name}.zarr", f"s3://bucket/{name}")
    tls = {"tls_ca_file": "ca.pem", "tls_cert": "client.pem", "tls_key": "client.key"}
    cluster = {"cluster": _SCHEDULER} | {name: f"{keys}/{file}" for name, file in tls.items()}
    for round_ in ("calm", "disturbed"):
        began, place = time.perf_counter(), f"s3://bucket/{round_}"

        def reporting(command, round_=round_):
            return lambda stage, done, _: print(round_, command, stage, done, flush=True)

        model = pipeline.fit(
            "s3://bucket/train", out=f"{place}/model", on_progress=reporting("fit"), **cluster
        )
        outputs = {"out": f"{place}/run", "export": f"{place}/labels/"}
        result = pipeline.predict(
            f"{place}/model",
            "s3://bucket/test",
            on_progress=reporting("predict"),
            **outputs,
            **cluster,
        )
        labels = pyarrow.parquet.read_table(f"bucket/{round_}/labels", filesystem=store)
        digest = xxhash.xxh3_64_hexdigest(repr(labels.to_pydict()).encode())
        print(
            "made",
            model["digest"],
            digest,
            result["accuracy"],
            f"{time.perf_counter() - began:.0f}",
            flush=True,
        )


def main():
    with ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory()), "keys")
        subprocess.run(
            [Path(__file__).parents[1] / "cluster/deploy/tls/make-certificates.sh", keys],
            check=True,
            capture_output=True,
        )
        certificate = (
            "-subj",
            "/CN=s3",
            "-addext",
            f"subjectAltName=IP:{HOSTS['s3']}",
            "-keyout",
            "s3.key",
            "-out",
            "s3.pem",
        )
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", *certificate],
            cwd=keys,
            check=True,
            capture_output=True,
        )
        (keys / "scratch").mkdir()
        network, script = Network(stack, keys), Path(__file__).resolve()
        network.start(
            "s3", *_S3_SERVER, f"-s3.cert.file={keys}/s3.pem", f"-s3.key.file={keys}/s3.key"
        )
        network.start_dask("scheduler", "scheduler", "--host", _SCHEDULER)
        for host in ("worker1", "worker2"):
            network.start_worker(host)
        time.sleep(10)  # Until the S3 server has elected itself.

        driver = network.start(
            "driver", sys.executable, script, keys, stdout=subprocess.PIPE, text=True
        )
        faults, made = dict(_FAULTS), []
        for line in driver.stdout:
            kind, *words = line.split()
            if kind == "made":
                print("model {}, labels {}, accuracy {}, {} s".format(*words), flush=True)
                made.append(words[:3])
            elif kind == "disturbed" and (fault := faults.pop((*words[:2], int(words[2])), None)):
                print(*words, ":", *fault, flush=True)
                getattr(network, fault[0])(fault[1])
        if driver.wait() or faults or made[0] != made[1]:
            sys.exit(f"FAILED; faults that were not dealt: {faults}")
        print("The faults changed nothing.")


if __name__ == "__main__":
    drive(sys.argv[1]) if sys.argv[1:] else main()
