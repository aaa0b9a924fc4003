"""Every expected failure as one line on stderr: status 2 for bad input, and 1 for a failed run."""

from typing import Any

import click

from llknn.errors import InputError
from llknn_cluster import ClusterError, ClusterUsageError, sigterm_as_interrupt
from llknn_cluster.errors import one_line
from llknn_pipeline.cli.help import GroupedCommand
from llknn_pipeline.cli.stopping import INTERRUPTED
from llknn_pipeline.errors import RunError


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that a terminal obeys none."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class OneLineFailures(click.Group):
    command_class = GroupedCommand

    def invoke(self, ctx: click.Context) -> Any:
        # A scheduler's SIGTERM must unwind like Ctrl-C, removing temporary folders.
        ctx.with_resource(sigterm_as_interrupt())
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise Failure(error.format_message(), 2) from None
        except (InputError, ClusterUsageError) as error:
            raise Failure(str(error), 2) from None
        except (RunError, ClusterError) as error:
            raise Failure(str(error), 1) from None
        except KeyboardInterrupt:
            raise Failure(INTERRUPTED, 1) from None
        except BrokenPipeError:
            raise
        except MemoryError as error:
            raise Failure(f"out of memory: {one_line(error)}", 1) from None
        except OSError as error:
            raise Failure(f"storage failed: {one_line(error)}", 1) from None
