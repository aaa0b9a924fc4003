"""Connecting to a scheduler within a deadline."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, Security

from llknn_cluster.errors import ClusterError, ClusterUsageError, one_line, without_secrets

_CLOSE_SECONDS = 2


class _ClientWithDeadlines(Client):
    async def _start(self, timeout: Any = None, **kwargs: Any) -> Any:
        # Dask's timeout leaves out the handshake, where a frozen scheduler holds it for ever.
        return await asyncio.wait_for(super()._start(timeout, **kwargs), timeout + 1)

    def start(self, **kwargs: Any) -> None:
        try:
            super().start(**kwargs)
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Close, whether or not the scheduler answers."""
        with suppress(OSError):
            self.close(timeout=_CLOSE_SECONDS)
        self.status = "closed"
        # Left to the garbage collector, this can deadlock with the start of another client.
        self._loop_runner.stop()


def check_address(address: str, security: Security | None) -> None:
    """Refuse at once what no amount of waiting would connect to."""
    if not _is_host_and_port(address):
        raise ClusterUsageError(f"{without_secrets(address)} is not of the form tcp://HOST:PORT")
    if urlsplit(address).scheme != "tls":
        if security:
            raise ClusterUsageError(f"the --tls options need a tls:// address, not {address}")
        return
    try:
        context = (security or Security()).get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise ClusterUsageError(f"cannot load the TLS files: {one_line(error)}") from None
    if context is None:
        raise ClusterUsageError(f"{address} needs --tls-ca-file, --tls-cert and --tls-key")


def _is_host_and_port(address: str) -> bool:
    try:
        url = urlsplit(address)
        return bool(url.hostname and url.port) and not (url.username or url.path or url.query)
    except ValueError:
        return False


@contextmanager
def connected(target: Any, security: Security | None, timeout: float) -> Iterator[Client]:
    """A client of `target`, an address or a cluster, that leaves Dask's default client alone."""
    try:
        client = _ClientWithDeadlines(
            target, security=security, timeout=timeout, set_as_default=False
        )
    except Exception as error:
        address = without_secrets(getattr(target, "scheduler_address", target))
        root = error.__cause__ or error
        timed_out = isinstance(error, TimeoutError) or isinstance(root, TimeoutError)
        cause = "no answer" if timed_out else one_line(root)
        raise ClusterError(
            f"cannot reach the scheduler at {address} within {timeout:g} s: {cause}"
        ) from error
    try:
        yield client
    finally:
        client.abandon()
