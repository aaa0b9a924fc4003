"""The `llknn` command. Nothing heavy is imported until a command runs."""

from llknn_pipeline.cli.commands import main

__all__ = ["main"]
