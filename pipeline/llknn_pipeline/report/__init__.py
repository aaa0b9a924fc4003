"""A run as one self-contained HTML file."""

from llknn_pipeline.report.page import write_html

__all__ = ["write_html"]
