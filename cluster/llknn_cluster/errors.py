"""The errors that a cluster raises. Each message is one line and holds no password."""

import re


class ClusterError(RuntimeError):
    """The cluster cannot start or finish the run."""


class ClusterUsageError(ValueError):
    """An option or a cluster file that cannot be used."""


def without_secrets(text: str) -> str:
    """Drop the credentials and the query of every URL in `text`."""
    text = re.sub(r"://[^/\s]*@", "://", text)
    return re.sub(r"(://[^?\s]*)\?[^\s'\"]*", r"\1", text)


def one_line(error: BaseException) -> str:
    """Another library's error, fit to be quoted in one of ours."""
    return without_secrets(" ".join(str(error).split())) or type(error).__name__
