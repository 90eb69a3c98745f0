"""Lays out the dual metrics as Dai et al.'s tables, and as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from icl_tasks.analysis.intervals import Interval
from icl_tasks.experiments.dual.summary import DualResult
from icl_tasks.report.document import (
    UNDEFINED,
    Cell,
    Fold,
    Picture,
    ReportTable,
    Row,
    Section,
    number,
)
from icl_tasks.report.names import printable

VERSION = 1

_LOWERED = "FT lowered accuracy"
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


def dual_section(logs: Mapping[str, Sequence[DualResult]], unfinished: Sequence[Path]) -> Section:
    """Shows each folder of logs with its figure, whose name is its key in `logs`."""
    about = "SimAOU, SimAM and Kendall by layer, for each dataset"
    folds = [
        Fold(describe_model(log), [*dual_tables(log), Picture(name, about)], opened=len(logs) == 1)
        for name, log in logs.items()
    ]
    notes = [
        printable(f"The log {Path(*log.parts[-3:])} is left out: a task failed or has not ended.")
        for log in unfinished
    ]
    lead = (
        "Does in-context learning (ICL) change the zero-shot model (ZSL) as finetuning (FT) on the "
        "same demonstrations does? These are fractions, cosines and correlations, not points."
    )
    return Section("dual", "In-context learning against finetuning", lead, [*folds, *notes])


def dual_tables(results: Sequence[DualResult]) -> list[ReportTable]:
    """Tabulates what was run, and then the metrics in the paper's four tables."""
    accuracy, *others = (_metrics_table(title, results) for title in _TABLES)
    return [_what_ran(results), _with_basis_of_rec2ftp(accuracy, results), *others]


def dual_json(results: Sequence[DualResult]) -> dict[str, Any]:
    """Gives the content of `dual.json`: every interval and layer, and the settings."""
    datasets = {
        result.dataset: {
            "run": result.manifest.model_dump(exclude={"format", "version", "setting"}),
            "overall": {key: found and asdict(found) for key, found in result.overall.items()},
            "rec2ftp_denominator": result.rec2ftp_denominator,
            "finetuning_lowered_accuracy": result.finetuning_lowered_accuracy,
            "by_layer": {
                key: [found and asdict(found) for found in layers]
                for key, layers in result.by_layer.items()
            },
        }
        for result in results
    }
    return {"version": VERSION, "datasets": datasets}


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
    name = manifest.model["name"] or "Unnamed model"
    return printable(", ".join([name, *(control for control, on in controls.items() if on)]))


def _metrics_table(title: str, results: Sequence[DualResult]) -> ReportTable:
    columns, note = _TABLES[title]
    rows = [_row(r.dataset, (r.overall[key] for key in columns)) for r in results]
    if len(results) > 1:
        rows.append(_row("Mean", (_mean([r.means[key] for r in results]) for key in columns)))
    return ReportTable(title, ("Dataset", *columns.values()), rows, [note])


def _with_basis_of_rec2ftp(table: ReportTable, results: Sequence[DualResult]) -> ReportTable:
    """Adds Rec2FTP's denominator, and flags the datasets on which finetuning did harm."""
    rows = [Row((*row.cells, number(""))) for row in table.rows]
    for place, result in enumerate(results):
        name, *metrics = table.rows[place].cells
        name = replace(name, detail=_LOWERED * result.finetuning_lowered_accuracy)
        rows[place] = Row((name, *metrics, number(f"{result.rec2ftp_denominator:,}")))
    notes = [*table.notes]
    if lowered := [printable(r.dataset) for r in results if r.finetuning_lowered_accuracy]:
        notes.append(
            f"Finetuning lowered accuracy on {', '.join(lowered)}, so there ICL is compared with "
            "an update that did harm. Try icl_ft_lr=search."
        )
    return replace(table, headers=(*table.headers, "Denominator"), rows=rows, notes=notes)


def _what_ran(results: Sequence[DualResult]) -> ReportTable:
    rows = [
        Row(
            (
                Cell(printable(manifest.dataset)),
                number(f"{len(manifest.examples):,}"),
                Cell(", ".join(map(str, manifest.seeds))),
                Cell(", ".join(str(len(demos)) for demos in manifest.demonstrations)),
                number(f"{manifest.learning_rate:g}"),
            )
        )
        for manifest in (result.manifest for result in results)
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
    return ReportTable(describe_model(results), headers, rows, [printable(note)])


def _row(name: str, values: Iterable[Interval | None]) -> Row:
    return Row((Cell(printable(name)), *map(_cell, values)))


def _cell(found: Interval | None) -> Cell:
    if found is None:
        return number(UNDEFINED)
    bounds = "" if found.low is None else f"{found.low:z.3f} to {found.high:z.3f}"
    return Cell(f"{found.mean:z.3f}", bounds, "number")


def _mean(values: Sequence[float | None]) -> Interval | None:
    defined = [value for value in values if value is not None]
    return Interval(fmean(defined), None, None) if len(defined) == len(values) else None
