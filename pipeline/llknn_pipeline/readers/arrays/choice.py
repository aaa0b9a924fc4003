"""Which of a split's named arrays are the features, the labels, the ids and the groups."""

from llknn.errors import InputError
from llknn_pipeline.errors import NoLabelsError
from llknn_pipeline.readers import names
from llknn_pipeline.readers.arrays.array import Variables, is_matrix, is_vector, one_a_sample
from llknn_pipeline.readers.reading import (
    NONE,
    ROLES,
    ReadRequest,
    Role,
    RowText,
)
from llknn_pipeline.readers.source import Source


def _stem(name: str) -> str:
    """What a variable is called in either split: `y` for `train/y` and for `y_test`."""
    return names.without_split(name).rpartition("/")[2]


class Choice:
    """Each role's variable: the one that its option names, or else the one that fits."""

    def __init__(self, variables: Variables, request: ReadRequest, source: Source) -> None:
        self.variables, self.request, self.source = variables, request, source
        self.options = request.options
        self.features_name = self._features()
        self.features = variables[self.features_name]
        self.used = {self.features_name}
        self.stems: dict[Role, str] = {}  # Of each role's variable, to find it in new data.
        self.text: RowText = {}
        for role in ROLES:
            self._read_role(role)
        if request.labelled and "labels" not in self.text:
            raise NoLabelsError(
                f"{source} has no labels for {self.described_features}; it holds "
                f"{self._described(list(variables))}; give --labels NAME_OR_FILE"
            )

    @property
    def described_features(self) -> str:
        return self._described([self.features_name])

    def _described(self, chosen: list[str]) -> str:
        """The first few names with their shapes, such as `X (150 x 4), y (150)`."""

        def shape(name: str) -> str:
            return " x ".join(map(str, self.variables[name].shape)) or "1"

        return ", ".join(f"{name} ({shape(name)})" for name in chosen[:12]) or "nothing"

    def _find(self, wanted: str, option: str) -> str:
        """By its whole name, or by what it is called in either split."""
        if wanted in self.variables:
            return wanted
        bare = wanted.lower().strip("/")
        found = [name for name in self.variables if names.without_split(name) == bare]
        if len(found) != 1:
            raise InputError(
                f"--{option} {wanted} is neither a file nor a variable of {self.source}, which "
                f"holds {self._described(list(self.variables))}"
            )
        return found[0]

    def _ambiguity(self, option: str, found: list[str]) -> InputError:
        # With its split left off, a name serves for both splits.
        stems = [names.without_split(name) if names.split_of(name) else name for name in found]
        choices = stems if all(stems) and len(set(stems)) == len(stems) else found
        return InputError(
            f"{self.source}: the {option} could be any of {self._described(found)}; give "
            + " or ".join(f"--{option} {name}" for name in choices[:4])
        )

    def _features(self) -> str:
        if self.options.features:
            name = self._find(self.options.features, "features")
            if self.variables[name].dtype.kind not in "biuf":
                raise InputError(f"{self.source}: {name!r} does not hold real numbers")
            return name
        stated = {
            self._find(name, role)
            for role in ROLES
            if (name := getattr(self.options, role)) not in (None, NONE)
        }
        numeric = [
            name
            for name, array in self.variables.items()
            if name not in stated and array.dtype.kind in "biuf" and len(array.shape) >= 2
        ]
        found = [name for name in numeric if is_matrix(self.variables[name])]
        if not found:
            found = [name for name in numeric if names.suggests_features(_stem(name))] or numeric
        if len(found) > 1:
            # A one-hot matrix is labels.
            plain = [name for name in found if not one_a_sample(self.variables[name])]
            found = plain or [name for name in found if not names.suggests_labels(_stem(name))]
        if len(found) > 1:
            raise self._ambiguity("features", found)
        if not found:
            raise InputError(
                f"{self.source} has no matrix of real numbers (one of objects needs "
                f".astype(float)); it holds {self._described(list(self.variables))}"
            )
        return found[0]

    def _read_role(self, role: Role) -> None:
        wanted = getattr(self.options, role)
        if wanted == NONE:
            return
        name = self._find(wanted, role) if wanted else self._infer(role)
        if name is None:
            return
        values = one_a_sample(self.variables[name], self._possible_row_counts)
        if values is None:
            raise InputError(
                f"{self.source}: the {role} {self._described([name])} are neither one value a "
                "sample nor one-hot"
            )
        self.used.add(name)
        self.stems[role] = _stem(name)
        one_hot = "" if is_vector(self.variables[name]) else ", one-hot, classes counted from 0"
        self.request.notes.append(f"{role}: {name}{one_hot}")
        self.text[role] = values

    @property
    def _possible_row_counts(self) -> tuple[int, ...]:
        """Samples lie along the first axis of the features or along the last."""
        return self.features.shape[:1] + self.features.shape[-1:]

    def _infer(self, role: Role) -> str | None:
        stated = {self.options.ids, self.options.groups}
        free = [name for name in self.variables if name not in self.used | stated]
        row_counts = set(self._possible_row_counts)
        fitting = [name for name in free if set(self.variables[name].shape) & row_counts]
        if role == "labels":
            return self._infer_labels(free, fitting)
        return self._infer_ids(fitting) if role == "ids" else self._infer_groups(fitting)

    def _infer_groups(self, fitting: list[str]) -> str | None:
        """Never guessed: only labelled rows have them, and only where the training data had."""
        if not (self.request.labelled and self.request.like):
            return None
        known = self.request.like.group_column
        return next((name for name in fitting if _stem(name) == known), None)

    def _infer_ids(self, fitting: list[str]) -> str | None:
        found = [name for name in fitting if _stem(name) == self.request.id_column]
        found = found or [name for name in fitting if names.suggests_ids(_stem(name))]
        found = [name for name in found if is_vector(self.variables[name])]
        return found[0] if len(found) == 1 else None

    def _infer_labels(self, free: list[str], fitting: list[str]) -> str | None:
        named = [name for name in free if names.suggests_labels(_stem(name))]
        # A lone name such as `y` with the wrong length is an error to report, not an absence.
        found = [name for name in named if name in fitting] or [
            name
            for name in named
            if names.without_split(name) in ("y", "labels", "label", "target")
        ]
        if len(found) > 1:
            found = [name for name in found if self._could_be_labels(name)] or found
        if not found and self.request.labelled is not False:
            found = [name for name in fitting if self._could_be_labels(name)]
        if len(found) > 1 and self.request.labelled is not False:
            raise self._ambiguity("labels", found)
        return found[0] if len(found) == 1 else None

    def _could_be_labels(self, name: str) -> bool:
        values = one_a_sample(self.variables[name], self._possible_row_counts) or []
        is_whole = self.variables[name].dtype.kind != "f" or not any(
            "." in value for value in values
        )
        return is_whole and len(set(values)) < len(values) and not names.suggests_ids(_stem(name))
