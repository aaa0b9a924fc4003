"""The names in an export that is a folder of Parquet parts."""

import re

from llknn_pipeline.storage.files import PARTIAL

SUCCESS = "_SUCCESS"  # Written last, as Spark and Hadoop do.
_OWN_NAME = re.compile(rf"{SUCCESS}|llknn-\d+\.parquet|\.?(llknn-\d+|{SUCCESS})\.[\w.]+\{PARTIAL}")


def part_name(number: int) -> str:
    return f"llknn-{number:06}.parquet"


def is_export_part(name: str) -> bool:
    return bool(_OWN_NAME.fullmatch(name))
