"""A table's columns while they are given their roles."""

from collections.abc import Sequence

from llknn.errors import InputError
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import ROLES, ReadRequest, Role
from llknn_pipeline.readers.tables.columns.column import Column


class Choice:
    """A column leaves `free` as it takes a role or is left out, and the summary says so."""

    def __init__(self, columns: list[Column], named: bool, request: ReadRequest, source: object):
        self.columns, self.named, self.request, self.source = columns, named, request, source
        self.options, self.like = request.options, request.like
        self.names = [column.name for column in columns]
        self.free = [
            at
            for at, column in enumerate(columns)
            if (named and column.name) or not column.is_empty
        ]
        self.roles: dict[Role, int] = {}

    def listed(self, positions: Sequence[int]) -> str:
        return names.listed([self.names[at] for at in positions])

    def assign(self, role: Role, at: int) -> None:
        self.roles[role] = at
        self.free = [other for other in self.free if other != at]
        self.request.notes.append(f"{role}: column {self.names[at] or at + 1!r}")

    def leave_out(self, positions: list[int], why: str) -> None:
        if positions:
            self.request.notes.append(f"columns left out ({why}): {self.listed(positions)}")
            self.free = sorted(set(self.free) - set(positions))

    def find(self, name: str, option: str) -> int:
        found = [at for at, own in enumerate(self.names) if own == name] or [
            at for at, own in enumerate(self.names) if plain_name(own) == plain_name(name)
        ]
        if len(found) > 1:
            raise InputError(
                f"{self.source} has {len(found)} columns named {name!r}; "
                f"give --{option} a position, such as {found[-1] + 1}"
            )
        if found:
            return found[0]
        if name in ("first", "last") and self.free:
            return self.free[0 if name == "first" else -1]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        what = "neither a file nor a column" if option in ROLES else "no column"
        raise InputError(
            f"--{option} {name} is {what} of {self.source}, which has {names.listed(self.names)}"
        )

    def matching(self, patterns: Sequence[str], option: str) -> list[int]:
        found: set[int] = set()
        for pattern in patterns:
            parts = [pattern] if pattern in self.names else pattern.split(",")
            for part in parts:
                matched = [at for at in self.free if names.matches(self.names[at], [part])]
                # A test file may well lack a column that was excluded from training.
                if not matched and not (option in ("exclude", "categories") and self.like):
                    raise InputError(f"--{option} {part} matches no column of {self.source}")
                found.update(matched)
        return sorted(found)
