"""Writes `scores.csv`, whose rows are also in `report.json`."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from icl_tasks.report.caveats import caveats_of
from icl_tasks.report.names import printable
from icl_tasks.report.runs import SEEDS, Run, exact_settings

VERSION = 1

_OTHER_SCORES = (
    *("log_loss", "calibration_error", "entropy", "k_used", "inputs_cut", "ties", "copy_rate"),
    *("unanswered", "off_label", "empty"),
)

# Where a spreadsheet expects semicolons, each starts a cell. Excel reads the wide signs too.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@＝＋－＠])')  # noqa: RUF001


def score_row(run: Run) -> dict[str, Any]:
    """Gives one run's row. An undefined value is None."""
    result, record = run.result, run.record
    settings = tuple(pair for pair in (*run.settings, *run.model_settings) if pair[0] != SEEDS)
    hashes = ("pool_sha256", "evaluation_sha256", "samples_sha256")
    return {
        "model": run.model,
        "task": printable(result.task),
        "k": result.k,
        "dataset": run.subset.dataset,
        "variant": run.variant or printable(f"dual_{record.setting}"),
        "method": printable(record.method),
        "examples": result.example_count,
        **_metric(run, "acc"),
        **_metric(run, "macro_f1"),
        **{name: result.scores.get(name) for name in _OTHER_SCORES},
        "off_label_replies": run.off_label_replies or None,
        "top_class_share": run.top_class_share,
        "marks": " ".join(caveats_of(run)),
        "seeds": " ".join(map(str, record.icl_seeds)),
        "settings": ", ".join(map("=".join, exact_settings(settings).items())),
        **dict(zip(hashes, run.subset.hashes, strict=True)),
        "corpus_sha256": record.corpus_sha256,
        "template_sha256": record.template_sha256,
        "dtype": result.dtype and printable(result.dtype),
    }


def score_rows(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Gives the rows of `scores.csv`, with their columns in order and their values unrounded."""
    return [score_row(run) | {"format_version": VERSION} for run in runs]


def scores_csv(runs: Sequence[Run]) -> str:
    return as_csv(score_rows(runs))


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(
        {column: _cell(column, value) for column, value in row.items()} for row in rows
    )
    return text.getvalue()


def _metric(run: Run, name: str) -> dict[str, float | None]:
    found, scores = run.intervals.get(name), run.result.scores
    return {
        name: scores.get(name),
        f"{name}_low": found.low if found else None,
        f"{name}_high": found.high if found else None,
        f"{name}_stderr": scores.get(f"{name}_stderr"),
        f"{name}_sd": scores.get(f"{name}_sd"),
        f"{name}_chance": run.record.chance.get(name),
    }


def _cell(column: str, value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 6) + 0.0  # the sum turns -0.0 into 0.0
    if isinstance(value, tuple):
        value = json.dumps(value, ensure_ascii=False)
    if column.endswith("_sha256"):
        return value and f"#{printable(value[:12])}"  # a spreadsheet reads 123e45 as a number
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
