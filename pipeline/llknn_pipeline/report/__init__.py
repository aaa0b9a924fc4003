"""A run as one self-contained HTML file."""

from llknn_pipeline.stores.run import Run


def write_html(run: Run, location: str) -> None:
    pass
