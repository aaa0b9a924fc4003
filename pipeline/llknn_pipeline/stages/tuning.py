"""Tuning, which is the first part of a fit's task."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from llknn.settings import AskedSettings, ask_again
from llknn.training_set import TrainingSet
from llknn.tuning.choosing import Chooser, Search
from llknn_pipeline.results import Tuning
from llknn_pipeline.stores.request import Request


@dataclass(frozen=True)
class AskedPoints:
    """The points of one model."""

    settings: list[AskedSettings]
    fixed: list[frozenset[str]] | None  # Under tuning, the settings that each leaves alone.

    @classmethod
    def of(
        cls, request: Request, numbers: Sequence[int], settings: list[AskedSettings]
    ) -> "AskedPoints":
        """These points of the `request`, with their `settings` as they were planned."""
        fixed = [frozenset(request.points[number].fixed or ()) for number in numbers]
        return cls(settings, fixed if request.tune else None)

    def tuned(self, training: TrainingSet, device: str) -> tuple[list[AskedSettings], list[Tuning]]:
        """The settings with what tuning has chosen, if it was asked for, and its records."""
        if self.fixed is None:
            return self.settings, []
        chooser = Chooser(training, self.settings[0], device, Search(is_tuning=True))
        tunings: list[Tuning] = []
        for asked, fixed in zip(self.settings, self.fixed, strict=True):
            began, choice = time.perf_counter(), chooser.choose(asked, fixed)
            assert choice.merit is not None
            tunings.append(
                {
                    "chosen": choice.chosen,
                    "accuracy": choice.merit,
                    "n_candidates": choice.n_tried,
                    "seconds": time.perf_counter() - began,
                }
            )
        pairs = zip(self.settings, tunings, strict=True)
        return [ask_again(asked, tuning["chosen"]) for asked, tuning in pairs], tunings
