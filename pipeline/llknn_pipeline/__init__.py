"""The batch job. Each command is a function here, loaded on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llknn_pipeline.commands.evaluating import evaluate as evaluate
    from llknn_pipeline.commands.explaining import audit as audit
    from llknn_pipeline.commands.explaining import explain as explain
    from llknn_pipeline.commands.fitting import add as add
    from llknn_pipeline.commands.fitting import fit as fit
    from llknn_pipeline.commands.importing import import_data as import_data
    from llknn_pipeline.commands.inspecting import info as info
    from llknn_pipeline.commands.inspecting import status as status
    from llknn_pipeline.commands.inspecting import write_report as write_report
    from llknn_pipeline.commands.predicting import load_codes as load_codes
    from llknn_pipeline.commands.predicting import predict as predict
    from llknn_pipeline.commands.running import run as run

_HOMES = {
    "add": "fitting",
    "audit": "explaining",
    "evaluate": "evaluating",
    "explain": "explaining",
    "fit": "fitting",
    "import_data": "importing",
    "info": "inspecting",
    "load_codes": "predicting",
    "predict": "predicting",
    "run": "running",
    "status": "inspecting",
    "write_report": "inspecting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'llknn_pipeline' has no attribute {name!r}")
    return getattr(import_module(f"llknn_pipeline.commands.{_HOMES[name]}"), name)
