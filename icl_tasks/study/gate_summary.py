"""The Markdown summary of a check."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from icl_tasks.analysis.intervals import CONFIDENCE
from icl_tasks.study.gate import FAILING, Ruling, Verdict

_HEADER = (
    "| Verdict | Model | Task | k | Metric | Score | Against | Change | Interval | Notes |\n"
    "|---|---|---|--:|---|--:|--:|--:|--:|---|"
)
_MOST_PASSING = 200  # GitHub drops a summary of more than 1 MiB


def passed(rulings: Sequence[Ruling]) -> bool:
    return bool(rulings) and not any(ruling.verdict in FAILING for ruling in rulings)


def summarise(rulings: Sequence[Ruling], tolerance: float) -> str:
    """The worst rows come first."""
    order = get_args(Verdict)
    counts = Counter(ruling.verdict for ruling in rulings)
    ranked = sorted(
        rulings, key=lambda r: (order.index(r.verdict), r.change.mean if r.change else 0)
    )
    shown = ranked[: sum(counts[verdict] for verdict in FAILING) + _MOST_PASSING]
    paragraphs = [
        f"## icl-eval check: {'passed' if passed(rulings) else 'FAILED'}",
        "; ".join(f"{counts[verdict]} {verdict}" for verdict in order if counts[verdict]) + ".",
        *_pairings(rulings),
        _excused(rulings),
        "\n".join([_HEADER, *map(_row, shown)]),
        f"{len(ranked) - len(shown)} more rows passed." if len(shown) < len(ranked) else "",
        f"A score has dropped if it fell by more than {tolerance:g} and its whole interval is "
        f"below zero. Intervals are widened to hold for all tasks at once at {CONFIDENCE:.0%}.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _pairings(rulings: Sequence[Ruling]) -> list[str]:
    names = dict.fromkeys((r.comparison.model, r.comparison.baseline) for r in rulings)
    return [
        f"{_code(new)} is set against {_code(old)}." for new, old in names if old and old != new
    ]


def _excused(rulings: Sequence[Ruling]) -> str:
    """A study can be too small to fail, and its verdict alone would not show that."""
    drops = [-r.change.mean for r in rulings if r.change and r.verdict == "within noise"]
    if not drops:
        return ""
    return (
        f"The largest drop that passed as noise is {max(drops):.3f}. More seeds and examples make "
        "the check sharper."
    )


def _row(ruling: Ruling) -> str:
    row, found = ruling.comparison, ruling.change
    numbers = ["", row.against, "", ""]
    if found and row.score is not None:
        bounds = "" if found.low is None else f"{found.low:+z.3f} to {found.high:+z.3f}"
        reference = f"{row.against} {row.score - found.mean:z.3f}"
        numbers = [f"{row.score:.3f}", reference, f"{found.mean:+z.3f}", bounds]
    cells = [
        f"**{ruling.verdict}**" if ruling.verdict in FAILING else ruling.verdict,
        _code(row.model),
        "all tasks" if row.task is None else _code(row.task),
        "" if row.k is None else str(row.k),
        row.metric or "",
        *numbers,
        "; ".join(map(_code, row.notes)),
    ]
    return f"| {' | '.join(cells)} |"


def _code(text: str) -> str:
    """Nothing in a code span is markup, and unlike backslashes it reads well in a terminal."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text else f"`{text}`"
