"""Writes the gate's summary, in Markdown."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from icl_tasks.analysis.intervals import CONFIDENCE
from icl_tasks.study.gate.power import sizes_that_would_do, too_weak
from icl_tasks.study.gate.status import FAILING, Allowance, CheckResult, Status, passed

_HEADER = (
    "| Verdict | Model | Task | k | Metric | Score | Against | Change | Interval | Notes |\n"
    "|---|---|---|--:|---|--:|--:|--:|--:|---|"
)
_MOST_PASSING = 200  # GitHub drops a summary of more than 1 MiB


def summarise(results: Sequence[CheckResult], allowance: Allowance) -> str:
    """Gives the outcome, what it rests on, and a table with the worst rows first."""
    order = get_args(Status)
    counts = Counter(result.status for result in results)
    ranked = sorted(
        results, key=lambda r: (order.index(r.status), r.change.mean if r.change else 0)
    )
    shown = ranked[: sum(counts[status] for status in FAILING) + _MOST_PASSING]
    paragraphs = [
        f"## icl-eval check: {'passed' if passed(results) else 'FAILED'}",
        "; ".join(f"{counts[status]} {status}" for status in order if counts[status]) + ".",
        *_pairings(results),
        _excused(results),
        _unanswered(results),
        _weakness(results, allowance.max_drop),
        "\n".join([_HEADER, *map(_row, shown)]),
        f"{len(ranked) - len(shown)} more rows passed." if len(shown) < len(ranked) else "",
        f"A score has dropped if it fell by more than {allowance.tolerance:g} and its whole "
        f"interval is below zero, or by more than {allowance.max_drop:g} whatever the noise. "
        f"Intervals are widened to hold for all tasks at once at {CONFIDENCE:.0%}.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _pairings(results: Sequence[CheckResult]) -> list[str]:
    names = dict.fromkeys((r.check.model, r.check.baseline) for r in results)
    return [
        f"{_code(new)} is set against {_code(old)}." for new, old in names if old and old != new
    ]


def _excused(results: Sequence[CheckResult]) -> str:
    drops = [-r.change.mean for r in results if r.change and r.status == "within noise"]
    return f"The largest drop that passed as noise is {max(drops):.3f}." if drops else ""


def _unanswered(results: Sequence[CheckResult]) -> str:
    if not (shares := [r.check.unanswered for r in results if r.check.unanswered]):
        return ""
    return (
        f"In {len(shares)} of {len(results)} rows, up to {100 * max(shares):.3g}% of the calls "
        "gave no finished reply. They are in no score, and a paired change leaves them out on both "
        "sides."
    )


def _weakness(results: Sequence[CheckResult], drop: float) -> str:
    """Says if the study is too small, which its outcome alone would not show."""
    if not (weak := too_weak(results, drop)):
        return ""
    sizes = [
        " and ".join(f"{n:,} {of}" for n, of in zip(size, ("seeds", "examples"), strict=True) if n)
        for size in sizes_that_would_do(weak, drop)
    ]
    advice = f"About {' or '.join(sizes)} would do" if sizes else "No study of usual size would do"
    return (
        f"**This check is too weak** to tell a drop of {drop:g} from noise in {len(weak)} of its "
        f"{len(results)} rows. There a smaller drop passes, and noise alone can fail. {advice}."
    )


def _row(result: CheckResult) -> str:
    row, found = result.check, result.change
    numbers = ["", row.against, "", ""]
    if found and row.score is not None:
        bounds = "" if found.low is None else f"{found.low:+z.3f} to {found.high:+z.3f}"
        reference = f"{row.against} {row.score - found.mean:z.3f}"
        numbers = [f"{row.score:.3f}", reference, f"{found.mean:+z.3f}", bounds]
    condition = f" ({_code(row.condition)})" if row.condition else ""
    cells = [
        f"**{result.status}**" if result.status in FAILING else result.status,
        _code(row.model),
        "all tasks" if row.task is None else _code(row.task) + condition,
        "" if row.k is None else str(row.k),
        row.metric or "",
        *numbers,
        "; ".join(map(_code, row.notes)),
    ]
    return f"| {' | '.join(cells)} |"


def _code(text: str) -> str:
    """Puts text in a code span, where nothing is markup. Backslashes read ill in a terminal."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text else f"`{text}`"
