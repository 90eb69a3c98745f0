"""Works out all that a report says, as numbers, and writes them as `report.json`."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from icl_tasks.analysis.confidence import with_confidence
from icl_tasks.analysis.intervals import Metric
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.reading import UnfinishedError, find_logs
from icl_tasks.experiments.dual.summary import DualResult, analyse
from icl_tasks.experiments.momentum import MomentumResults, find_momentum, read_momentum
from icl_tasks.report.choice import chosen_results
from icl_tasks.report.comparisons import Comparison, comparisons_of, find_reference
from icl_tasks.report.curves import CurveSet, curves_of
from icl_tasks.report.dual_tables import describe_model
from icl_tasks.report.experiments import FigureSpec, Panel, figure_specs, panels_of
from icl_tasks.report.history import History, histories_of
from icl_tasks.report.leaderboard import Leaderboard, leaderboard_of
from icl_tasks.report.lineages import in_between, lineages_of
from icl_tasks.report.mechanisms import Mechanisms, mechanisms_of, named_heads
from icl_tasks.report.model_effects import ModelEffects, effects_of
from icl_tasks.report.published import Replication, replications_of
from icl_tasks.report.runs import Run, SettingPairs, exact_settings, runs_of
from icl_tasks.report.scores import score_row
from icl_tasks.report.selections import Selection, selections_of
from icl_tasks.report.series import series_of, usual_settings
from icl_tasks.report.spreads import Spreads, spreads_of
from icl_tasks.results.heads import read_heads
from icl_tasks.results.reading import read_results
from icl_tasks.results.result import TaskResult

FORMAT = "icl-tasks report"
VERSION = 1

_STORED_AS = {"caveats": "marks"}


@dataclass(frozen=True)
class Findings:
    runs: Sequence[Run]
    settings: SettingPairs
    """The settings of every model whose name does not say otherwise."""
    specs: Mapping[str, FigureSpec]
    experiments: Mapping[str, tuple[Panel, ...]]
    """The panels of each figure in `specs` that has results."""
    models: tuple[ModelEffects, ...]
    leaderboard: Leaderboard
    comparisons: tuple[Comparison, ...]
    histories: tuple[History, ...]
    in_between: frozenset[str]
    """The models that the experiments and the comparisons leave to the histories."""
    mechanisms: Mechanisms = field(default_factory=Mechanisms)
    published: tuple[Replication, ...] = ()
    curves: tuple[CurveSet, ...] = ()
    selections: tuple[Selection, ...] = ()
    spreads: tuple[Spreads, ...] = ()
    dual: Mapping[str, list[DualResult]] = field(default_factory=dict)
    """The metrics of each folder of activation logs, by the name of its figure."""
    momentum: tuple[MomentumResults, ...] = ()
    unfinished: tuple[Path, ...] = ()
    """The activation logs that are left out, each of one dataset."""


def read_findings(
    folders: Sequence[Path],
    models: Sequence[str] = (),
    renames: Sequence[str] = (),
    metric: Metric = "macro_f1",
    reference: str | None = None,
) -> Findings:
    """Reads folders and works out their report. The other arguments are `icl-eval report`'s."""
    results = chosen_results(read_results(folders, measure=with_confidence), models, renames)
    # With no other results to report, the analysis gets to say what a log lacks.
    logs = [_analysed(root, skip=bool(results)) for root in _found(find_logs, folders)]
    finished = (metrics for metrics, _ in logs if metrics)
    dual = {f"dual_{index}": metrics for index, metrics in enumerate(finished, start=1)}
    unfinished = tuple(path for _, skipped in logs for path in skipped)
    momentum = tuple(map(read_momentum, _found(find_momentum, folders)))
    heads = read_heads(folders)
    if not (results or dual or momentum or heads):
        raise IclError(
            f"There are no results of icl_* tasks in {', '.join(map(str, folders))}. Name a folder "
            "that was the --output_path of icl-eval run or of lm_eval."
        )
    findings = findings_of(results, metric, reference)
    shown = named_heads(heads, findings.runs, only_of_runs=bool(models))
    findings = replace(findings, mechanisms=replace(findings.mechanisms, heads=shown))
    return replace(findings, dual=dual, momentum=momentum, unfinished=unfinished)


def findings_of(
    results: Iterable[TaskResult], metric: Metric = "macro_f1", reference: str | None = None
) -> Findings:
    runs = runs_of(results, metric)
    series, lineages = series_of(runs), lineages_of(runs)
    references = find_reference(series, reference)
    between = frozenset(in_between(lineages) - {found.key.model for found in references})
    shown = [found for found in series if found.key.model not in between]
    specs = figure_specs(shown)
    return Findings(
        runs,
        usual_settings(runs),
        specs,
        {name: panels for name, spec in specs.items() if (panels := panels_of(spec, shown))},
        effects_of(series),
        leaderboard_of(series),
        comparisons_of(shown, references),
        histories_of(lineages, series),
        between,
        mechanisms=mechanisms_of(runs),
        published=replications_of(runs),
        curves=curves_of(runs),
        selections=selections_of(shown, runs),
        spreads=spreads_of(shown, runs),
    )


def as_json(findings: Findings) -> str:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "settings": exact_settings(findings.settings),
        "experiments": findings.experiments,
        "models": findings.models,
        "leaderboard": findings.leaderboard,
        "comparisons": findings.comparisons,
        "history": findings.histories,
        "mechanisms": findings.mechanisms,
        "published": findings.published,
        "curves": findings.curves,
        "selections": findings.selections,
        "spreads": findings.spreads,
        "dual": list(map(_dual, findings.dual.values())),
        "momentum": [found.model_dump(exclude={"settings"}) for found in findings.momentum],
        "scores": list(map(score_row, findings.runs)),
    }
    return json.dumps(_plain(content), indent=1, allow_nan=False) + "\n"


def _found(find: Callable[[Path], list[Path]], folders: Sequence[Path]) -> list[Path]:
    """Finds each path once, though the folders may overlap."""
    return list({path.resolve(): path for folder in folders for path in find(folder)}.values())


def _analysed(root: Path, *, skip: bool) -> tuple[list[DualResult], list[Path]]:
    """Gives the metrics of a folder of logs, and the unfinished datasets that it skipped."""
    skipped: list[Path] = []
    while True:
        try:
            return analyse(root, leaving_out=[path.name for path in skipped]), skipped
        except UnfinishedError as error:
            if not skip:
                raise
            skipped.append(error.dataset_folder)


def _dual(results: Sequence[DualResult]) -> dict[str, Any]:
    """Gives a log's overall metrics. `icl-eval dual` writes the layers and the settings."""
    datasets = {result.dataset: result.overall for result in results}
    return {"model": describe_model(results), "datasets": datasets}


def _plain(value: Any) -> Any:
    """Turns findings into JSON's types. Floats are rounded: last digits differ between machines."""
    if isinstance(value, float):
        return round(value, 9) + 0.0
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if is_dataclass(value):
        return {_STORED_AS.get(key, key): _plain(item) for key, item in vars(value).items()}
    return value
