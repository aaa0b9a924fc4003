"""One choice of settings, as a command is asked for it. Light."""

from collections.abc import Mapping
from dataclasses import dataclass

from llknn.definitions import SettingValue, pick
from llknn.settings import AskedSettings, ask_settings, fixed_for_tuning
from llknn_pipeline.protocol import Protocol, ask_protocol
from llknn_pipeline.results import Paper


@dataclass(frozen=True)
class Point:
    """Settings, with the protocol by which an evaluation tests them. A sweep has many."""

    settings: AskedSettings
    named: frozenset[str]  # The settings that were given.
    protocol: Protocol
    varies: dict[str, SettingValue]  # What sets it apart from the others.
    paper: Paper

    @classmethod
    def of(
        cls,
        values: Mapping[str, object],
        varies: dict[str, SettingValue] | None = None,
        paper: Paper | None = None,
    ) -> "Point":
        """Checked, from the settings and the protocol among `values`."""
        given = pick(values, AskedSettings)
        settings, protocol = ask_settings(given), ask_protocol(pick(values, Protocol))
        return cls(settings, frozenset(given), protocol, varies or {}, paper or {})

    def fixed_for_tuning(self) -> frozenset[str]:
        return fixed_for_tuning(self.settings, self.named)
