"""TLS in which one broken connection leaves the others whole.

With OpenSSL 3.4 or newer, Python leaves a broken pipe in its thread's queue of TLS errors, and
then reports it for the next connection that reads (CPython issue 148594). One dead worker would
cut the driver off from its scheduler.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from distributed import Security

from llknn_cluster.options import ClusterOptions


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except ssl.SSLError:
            raise
        except OSError:
            # Python empties the queue whenever it raises an SSLError, and has no other way to.
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none of them")
            raise

    return wrapper


class _Socket(ssl.SSLSocket):
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)
    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)


def _with_our_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:
        context.sslsocket_class = _Socket
    return arguments


class ClusterSecurity(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_listen_args(role))


def security_from(options: ClusterOptions) -> Security | None:
    if not options.has_tls_files:
        return None
    return security_of_files(options.tls_ca_file, options.tls_cert, options.tls_key)


def security_of_files(authority: str | None, certificate: str | None, key: str | None) -> Security:
    """One certificate for every role."""
    files: dict[str, Any] = {"tls_ca_file": authority}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key}
    return ClusterSecurity(require_encryption=True, **files)
