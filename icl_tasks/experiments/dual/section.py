"""Lays out the dual metrics as Dai et al.'s tables, as a figure by layer, and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.dual.log import UnfinishedError, find_logs
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Fold, Part, Section, Table, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point
from icl_tasks.results.identity import hidden, short_name

if TYPE_CHECKING:
    from icl_tasks.experiments.dual.summary import DualResult

VERSION = 1

_TABLES = {
    "Accuracy": (
        {"acc_zsl": "ZSL", "acc_ft": "FT", "acc_icl": "ICL", "rec2ftp": "Rec2FTP"},
        "Rec2FTP is the share that ICL gets right of what FT gets right and ZSL wrong. The "
        "denominator counts those examples, over all seeds.",
    ),
    "Updates of the attention output (SimAOU)": (
        {"simaou": "ICL, FT", "simaou_random": "ICL, random", "simaou_raw": "ICL, FT, unscaled"},
        "Scaling alone gives large unrelated updates a positive score; unscaled, they get 0.",
    ),
    "Attention maps (SimAM)": (
        {"simam_before": "Before FT", "simam_after": "After FT", "simam_delta": "The updates"},
        "ICL's map against the model's before and after FT, and ICL's change against FT's.",
    ),
    "Attention to the demonstrations' tokens (Kendall)": (
        {"kendall": "ICL, FT", "kendall_random": "ICL, random"},
        "The rank correlation between the weights that ICL and FT give to those tokens.",
    ),
}
_WITH_FT, _RANDOM = Look("ICL against FT", "#0072b2"), Look("ICL against random", "#888888")
_PANELS = {
    "SimAOU": {
        "simaou": _WITH_FT,
        "simaou_raw": Look("Unscaled", "#d55e00"),
        "simaou_random": _RANDOM,
    },
    "SimAM": {
        "simam_after": _WITH_FT,
        "simam_delta": Look("The updates", "#009e73"),
        "simam_before": Look("Before FT", "#cc79a7"),
    },
    "Kendall": {"kendall": _WITH_FT, "kendall_random": _RANDOM},
}


@section("dual")
def dual_section(runs: Runs) -> Section:
    roots = {path.resolve(): path for folder in runs.folders for path in find_logs(folder)}
    # With no other results to report, the analysis gets to say what a log lacks.
    analysed = [_analysed(root, skips=bool(runs.rows)) for root in roots.values()]
    logs = [results for results, _ in analysed if results]
    parts: list[Part] = []
    for number, log in enumerate(logs, start=1):
        figure = by_layer_figure(f"dual_{number}", log)
        parts.append(Fold(describe_model(log), [*dual_tables(log), figure], len(logs) == 1))
    for path in (Path(*path.parts[-3:]) for _, skipped in analysed for path in skipped):
        parts.append(printable(f"The log {path} is left out: a task failed or has not ended."))
    lead = (
        "Does in-context learning (ICL) change the zero-shot model (ZSL) as finetuning (FT) on the "
        "same demonstrations does? These are fractions, cosines and correlations, not points."
    )
    data = [
        {"model": describe_model(log), "datasets": {r.dataset: r.overall for r in log}}
        for log in logs
    ]
    title, counts = "In-context learning against finetuning", {"activation log": len(logs)}
    return Section("dual", title, lead, parts, parts, {"dual": data}, counts=counts)


def dual_tables(results: Sequence[DualResult]) -> list[Table]:
    """Tabulates what was run, and then the metrics in the paper's four tables."""
    tables = [_what_ran(results)]
    for title, (columns, note) in _TABLES.items():
        rows = [_row(result.dataset, map(result.overall.get, columns)) for result in results]
        if len(results) > 1:
            means = (_mean([result.means[key] for result in results]) for key in columns)
            rows.append(_row("Mean", means))
        headers, notes = ["Dataset", *columns.values()], [note]
        if "rec2ftp" in columns:
            headers.append("Denominator")
            notes += _with_denominators(rows, results)
        tables.append(Table(title, headers, rows, notes))
    return tables


def by_layer_figure(name: str, results: Sequence[DualResult]) -> Figure:
    """Has a row for each dataset, and a column for each kind of metric."""
    plots = [
        Plot(printable(r.dataset), "Layer", title, [*_lines(r, looks)], zero_line=True, unit=1)
        for r in results
        for title, looks in _PANELS.items()
    ]
    about = "SimAOU, SimAM and Kendall by layer, for each dataset"
    return Figure(name, about, plots, f"{describe_model(results)}.", len(_PANELS))


def dual_json(results: Sequence[DualResult]) -> str:
    """Gives the content of `dual.json`: every interval and layer, and the settings."""
    datasets = {
        result.dataset: {
            "run": result.manifest.model_dump(exclude={"format", "version", "setting"})
            | {"model": {key: hidden(value) for key, value in result.manifest.model.items()}},
            "overall": result.overall,
            "rec2ftp_denominator": result.rec2ftp_denominator,
            "finetuning_lowered_accuracy": result.finetuning_lowered_accuracy,
            "by_layer": result.by_layer,
        }
        for result in results
    }
    return json.dumps({"version": VERSION, "datasets": datasets}, indent=1, default=asdict)


def describe_model(results: Sequence[DualResult]) -> str:
    """Names the model, and the controls that are on."""
    manifest = results[0].manifest
    eta, heads = manifest.model.get("eta"), manifest.model.get("ablated_heads")
    controls = {
        f"momentum attention with eta={eta}": eta is not None,
        f"{manifest.model.get('ablation')} ablation of {heads}": heads,
        "untrained": manifest.model["untrained"],
        "layer-causal descent": manifest.settings["icl_ft_method"] == "layer_causal",
        "random labels": manifest.settings["icl_dual_labels"] == "random",
    }
    name = short_name(manifest.model["name"]) or "Unnamed model"
    return printable(", ".join([name, *(control for control, on in controls.items() if on)]))


def _analysed(root: Path, *, skips: bool) -> tuple[list[DualResult], list[Path]]:
    """Gives the metrics of a folder of logs, and the unfinished datasets that it skipped."""
    from icl_tasks.experiments.dual.summary import analyse  # SciPy's statistics load slowly

    skipped: list[Path] = []
    while True:
        try:
            return analyse(root, leaving_out=[path.name for path in skipped]), skipped
        except UnfinishedError as error:
            if not skips:
                raise
            skipped.append(error.dataset_folder)


def _lines(result: DualResult, looks: Mapping[str, Look]) -> Iterator[Line]:
    for key, look in looks.items():  # an undefined value leaves a gap
        values = result.by_layer[key]
        layers = result.manifest.model.get("attention_layers") or range(len(values))
        yield Line(look, [Point(n, values[n] or Interval(math.nan)) for n in layers])


def _with_denominators(rows: Sequence[list[Cell]], results: Sequence[DualResult]) -> list[str]:
    """Adds Rec2FTP's denominator to the rows. Flags and notes where finetuning did harm."""
    for row, result in zip(rows, [*results, None], strict=False):
        row.append(words.number(f"{result.rec2ftp_denominator:,}" if result else ""))
        if result and result.finetuning_lowered_accuracy:
            row[0] = Cell(row[0].text, "FT lowered accuracy")
    lowered = ", ".join(row[0].text for row in rows if row[0].detail)
    return [
        f"Finetuning lowered accuracy on {lowered}, so there ICL is compared with an update that "
        "did harm. Try icl_ft_lr=search."
    ] * bool(lowered)


def _what_ran(results: Sequence[DualResult]) -> Table:
    rows = [
        [
            Cell(printable(result.dataset)),
            words.number(f"{len(result.manifest.examples):,}"),
            Cell(", ".join(map(str, result.manifest.seeds))),
            Cell(", ".join(str(len(demos)) for demos in result.manifest.demonstrations)),
            words.number(f"{result.manifest.learning_rate:g}"),
        ]
        for result in results
    ]
    headers = ("Dataset", "Examples", "Seeds", "Demonstrations", "Learning rate")
    note = "Ranges are 95% intervals. With one seed they are conditional on its demonstrations."
    altered = [r.dataset for r in results if r.manifest.settings.get("data_as_published") is False]
    note += f" The rows of {', '.join(altered)} are not the published ones." if altered else ""
    if (dtype := results[0].manifest.model.get("dtype")) in ("bfloat16", "float16"):
        note += (
            f" The model ran in {dtype}, whose rounding pulls the metrics towards those of noise: "
            "add dtype=float32 to --model_args."
        )
    return Table(describe_model(results), headers, rows, [printable(note)])


def _row(name: str, values: Iterable[Interval | None]) -> list[Cell]:
    cells = (words.decimal_cell(v) if v else words.number(words.UNDEFINED) for v in values)
    return [Cell(printable(name)), *cells]


def _mean(values: Sequence[float | None]) -> Interval | None:
    defined = [value for value in values if value is not None]
    return Interval(fmean(defined)) if len(defined) == len(values) else None
