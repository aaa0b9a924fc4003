"""The results of the commands that run no evaluation or prediction, as text for people."""

from typing import cast

from llknn_pipeline.cli.layout import Lines, main_settings, table, tuning_lines
from llknn_pipeline.cli.run_summary import run_summary
from llknn_pipeline.phrases import index_recall, percent, threshold
from llknn_pipeline.results import (
    AuditResult,
    DatasetInfo,
    EvidenceResult,
    ExplanationResult,
    Explanations,
    FinishedRunInfo,
    Info,
    ModelInfo,
    RunInfo,
    Status,
)

_SHOWN_CLASSES = 12
_SHOWN_CONFLICTS = 12
_SHOWN_NEIGHBORS = 8
_SHOWN_CHARACTERS = 160  # Of a text.


def store_summary(info: Info, details: bool) -> Lines:
    yield f"{info['location']}: {info['kind']} store, format {info['format']}"
    if info["kind"] == "run":
        yield from status_summary(cast(RunInfo, info))
        if info["complete"]:
            yield from run_summary(cast(FinishedRunInfo, info), details)
    elif not info["complete"]:
        yield "Unfinished: run the command that makes it again"
    elif info["kind"] == "model":
        yield from _model_summary(cast(ModelInfo, info), details)
    else:
        yield from (f"  {note}" for note in cast(DatasetInfo, info)["notes"])


def _model_summary(model: ModelInfo, details: bool) -> Lines:
    yield from (f"  {note}" for note in model["notes"])
    yield f"{model['n_rows']:,} training rows of {model['n_columns']:,} columns"
    more = ["..."] if model["n_classes"] > _SHOWN_CLASSES else []
    yield f"{model['n_classes']:,} classes: {', '.join(model['classes'][:_SHOWN_CLASSES] + more)}"
    if model["holds_texts"]:
        yield "It holds its training texts, to show as evidence; --drop-texts leaves them out"
    yield from tuning_lines(model["tuned"])
    yield f"Settings: {main_settings(model['settings'])}"
    if held_out := model.get("held_out"):
        yield (
            f"Right on {percent(held_out['accuracy'], 1)} of {held_out['n_rows']:,} held-out "
            f"training rows; plain kNN on {percent(held_out['knn_accuracy'], 1)}, and the "
            f"commonest class on {percent(held_out['majority_accuracy'], 1)}"
        )
    if acceptance := model.get("acceptance"):
        yield threshold(acceptance)
    yield from (f"WARNING: {warning}" for warning in model.get("warnings", []))
    if model["searches"]:
        yield index_recall(min(search["recall"] for search in model["searches"]))
    if details:
        yield f"{model['n_dimensions']:,} dimensions, solver {model['solver']}"


def status_summary(status: Status) -> Lines:
    yield f"{status['state']}: {status['blocks_done']:,} of {status['blocks_total']:,} blocks done"
    if status["state"] == "failed":
        yield f"Cause: {status['failure']}"
    if status["state"] not in ("complete", "running"):
        yield "Run the same command again to finish it"


def explanations_summary(result: Explanations) -> Lines:
    for number, explanation in enumerate(result["explanations"]):
        if number:
            yield from ("", "")
        yield from explanation_summary(explanation)


def explanation_summary(result: ExplanationResult) -> Lines:
    given = f", labelled {result['true_label']} in the data" if "true_label" in result else ""
    yield f"{result['id']} is {result['label']} by the {result['rule']} rule{given}"
    if "text" in result:
        yield f"  {_quoted(result['text'])}"
    if result["by_nearest_row"]:
        yield "Its code has no positive coefficient, so the nearest training row decided"
    for evidence in result["classes"]:
        chance = percent(evidence["probability"])
        aside = f", probability {chance}" if chance else ""
        yield ""
        yield f"{evidence['label']}: score {evidence['score']:.4f}{aside}"
        yield from (f"  {line}" for line in _neighbors_table(evidence))


def _neighbors_table(evidence: EvidenceResult) -> list[str]:
    shown, others = (
        evidence["neighbors"][:_SHOWN_NEIGHBORS],
        evidence["neighbors"][_SHOWN_NEIGHBORS:],
    )
    rows: list[list[object]] = [["training id", "coefficient", "similarity", "contribution"]]
    for each in shown:
        figures = each["coefficient"], each["similarity"], each["contribution"]
        rows.append([each["id"], *(f"{figure:.4f}" for figure in figures)])
    if others:
        together = sum(each["contribution"] for each in others)
        rows.append([f"{len(others)} more", "", "", f"{together:.4f}"])
    lines = table(rows)
    for at, each in enumerate(shown, start=1):
        if text := each.get("text"):
            lines[at] += f"  {_quoted(text)}"
    return lines


def _quoted(text: str) -> str:
    line = " ".join(text.split())
    return f'"{line}"' if len(line) <= _SHOWN_CHARACTERS else f'"{line[:_SHOWN_CHARACTERS]}..."'


def audit_summary(result: AuditResult) -> Lines:
    yield (
        f"The other rows contradict {result['contradicted']:,} of {result['n_rows']:,} labels; "
        f"{result['flagged']:,} are flagged as worth acting on"
    )
    if result["suspects"]:
        rows = [
            [
                each["id"],
                each["label"],
                each["suggested"],
                each["evidence"],
                f"{each['suspicion']:.3f}",
                "yes" if each["flagged"] else "",
            ]
            for each in result["suspects"]
        ]
        header = ["id", "label", "suggested", "evidence", "suspicion", "flagged"]
        heading, *lines = table([header, *rows], n_left=4)
        yield heading
        for line, each in zip(lines, result["suspects"], strict=True):
            yield line
            if text := each.get("text"):
                yield f"    text      {_quoted(text)}"
            if evidence := each.get("evidence_text"):
                yield f"    evidence  {_quoted(evidence)}"
    if rare := result["rare_classes"]:
        shown = ", ".join(rare[:_SHOWN_CLASSES] + ["..."] * (len(rare) > _SHOWN_CLASSES))
        yield f"{result['too_rare']:,} rows have too few classmates to be judged: {shown}"
    yield f"{len(result['conflicts']):,} sets of identical rows carry different labels"
    yield from (f"  {' = '.join(map(str, ids))}" for ids in result["conflicts"][:_SHOWN_CONFLICTS])
    if result["unconverged"]:
        yield f"{result['unconverged']:,} rows did NOT reach tol"
    if result["export"]:
        yield f"Export: {result['export']}"
