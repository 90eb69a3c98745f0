"""The dual metrics as the paper's tables, and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from icl_tasks.analysis.dual.summary import DualResult
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.text_table import TextTable

VERSION = 1

_TABLES = {
    "Accuracy": (
        {"acc_zsl": "ZSL", "acc_ft": "FT", "acc_icl": "ICL", "rec2ftp": "Rec2FTP"},
        "Rec2FTP is the share that ICL gets right of what FT gets right and ZSL wrong.",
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


def dual_tables(results: Sequence[DualResult]) -> list[TextTable]:
    """What was run, then the paper's four. A cell is a mean and its 95% interval."""
    tables = [_runs(results)]
    for title, (columns, note) in _TABLES.items():
        rows = [(r.dataset, *(_cell(r.overall[key]) for key in columns)) for r in results]
        if len(results) > 1:
            rows.append(("Mean", *(_mean([r.means[key] for r in results]) for key in columns)))
        tables.append(TextTable(title, ("Dataset", *columns.values()), tuple(rows), note))
    return tables


def as_json(results: Sequence[DualResult]) -> dict[str, Any]:
    """With the intervals, the layers and the settings."""

    def plain(found: Interval | None) -> dict[str, Any] | None:
        return asdict(found) if found else None

    datasets = {
        result.dataset: {
            "run": result.manifest.model_dump(exclude={"format", "version", "setting"}),
            "overall": {key: plain(found) for key, found in result.overall.items()},
            "by_layer": {key: list(map(plain, own)) for key, own in result.by_layer.items()},
        }
        for result in results
    }
    return {"version": VERSION, "datasets": datasets}


def describe_model(results: Sequence[DualResult]) -> str:
    """Its name, and the controls that are on."""
    manifest = results[0].manifest
    eta = manifest.model.get("eta")
    controls = {
        f"momentum attention with eta={eta}": eta is not None,
        "untrained": manifest.model["untrained"],
        "layer-causal descent": manifest.settings["icl_ft_method"] == "layer_causal",
        "random labels": manifest.settings["icl_dual_labels"] == "random",
    }
    name = manifest.model["name"] or "Unnamed model"
    return ", ".join([name, *(control for control, on in controls.items() if on)])


def _runs(results: Sequence[DualResult]) -> TextTable:
    rows = tuple(
        (
            manifest.dataset,
            f"{len(manifest.examples):,}",
            ", ".join(map(str, manifest.seeds)),
            ", ".join(str(len(demos)) for demos in manifest.demonstrations),
            f"{manifest.learning_rate:g}",
        )
        for manifest in (result.manifest for result in results)
    )
    headers = ("Dataset", "Examples", "Seeds", "Demonstrations", "Learning rate")
    note = "Brackets hold 95% intervals. With one seed they are conditional on its demonstrations."
    altered = [r.dataset for r in results if r.manifest.settings.get("data_as_published") is False]
    note += f" The rows of {', '.join(altered)} are not the published ones." if altered else ""
    if (dtype := results[0].manifest.model.get("dtype")) in ("bfloat16", "float16"):
        note += (
            f" The model ran in {dtype}, whose rounding pulls the metrics towards those of noise: "
            "add dtype=float32 to --model_args."
        )
    return TextTable(describe_model(results), headers, rows, note)


def _cell(found: Interval | None) -> str:
    if found is None:
        return "n/a"
    bounds = "" if found.low is None else f" [{found.low:z.3f}, {found.high:z.3f}]"
    return f"{found.mean:z.3f}{bounds}"


def _mean(values: Sequence[float | None]) -> str:
    defined = [value for value in values if value is not None]
    return f"{fmean(defined):z.3f}" if len(defined) == len(values) else "n/a"
