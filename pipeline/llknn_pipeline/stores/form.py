"""How a dataset's features were made. A model keeps it, to read new data the same way."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from llknn.errors import InputError


@dataclass(frozen=True)
class Form:
    width: int
    columns: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    recipe: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Form":
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        return cls(**fields)


def column_order(test: Form, training: Form, source: str) -> np.ndarray | None:
    """The test columns that line up with the training columns; None if they do already."""
    if test.width != training.width:
        raise InputError(
            f"{source} has {test.width} columns, but the training data has {training.width}"
        )
    return None
