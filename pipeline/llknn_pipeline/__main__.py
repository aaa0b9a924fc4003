"""The `llknn` program."""

import gc

from llknn_pipeline.cli import main


def run() -> None:
    # The libraries' modules stay alive to the end, so searching them for garbage, as they load
    # and at exit, only slows a small job.
    gc.set_threshold(100_000)
    try:
        main(prog_name="llknn")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
