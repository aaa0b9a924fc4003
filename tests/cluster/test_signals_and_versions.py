import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from llknn_cluster import package_versions, sigterm_as_interrupt


def test_sigterm_interrupts_and_the_earlier_handler_returns():
    earlier = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), sigterm_as_interrupt():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) is earlier


def test_another_thread_leaves_the_handler_alone():
    def handler_inside():
        with sigterm_as_interrupt():
            return signal.getsignal(signal.SIGTERM)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(handler_inside).result() is signal.getsignal(signal.SIGTERM)


def test_versions_are_found_without_importing_the_packages():
    assert package_versions()["numpy"] == np.__version__
    script = "import sys, llknn_cluster; llknn_cluster.package_versions(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not package_versions().keys() & set(loaded)
