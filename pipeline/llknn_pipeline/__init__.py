"""The batch job. Each command is a function here, loaded on first use."""

from typing import TYPE_CHECKING

from llknn.lazy import lazy_names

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
    "add": "commands.fitting",
    "audit": "commands.explaining",
    "evaluate": "commands.evaluating",
    "explain": "commands.explaining",
    "fit": "commands.fitting",
    "import_data": "commands.importing",
    "info": "commands.inspecting",
    "load_codes": "commands.predicting",
    "predict": "commands.predicting",
    "run": "commands.running",
    "status": "commands.inspecting",
    "write_report": "commands.inspecting",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
