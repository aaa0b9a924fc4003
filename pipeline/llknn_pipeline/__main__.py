"""The `llknn` program."""

import gc

from llknn_pipeline.cli import main


def run() -> None:
    # The libraries' modules hold a million objects, all alive to the end. Searching them for
    # garbage, as they load and at exit, would take a fifth of a small job.
    gc.set_threshold(100_000)
    try:
        main(prog_name="llknn")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
