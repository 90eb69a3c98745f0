"""Writes the gate's summary, in Markdown."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from icl_tasks.analysis.intervals import CONFIDENCE
from icl_tasks.analysis.labels import code_span
from icl_tasks.study.gate.checks import Check, Status
from icl_tasks.study.gate.verdicts import FAILING, Allowance, passed, size_that_would_do, too_weak

_HEADER = (
    "| Verdict | Model | Task | k | Metric | Score | Against | Change | Interval | Notes |\n"
    "|---|---|---|--:|---|--:|--:|--:|--:|---|"
)
_MOST_PASSING = 200  # GitHub drops a summary of more than 1 MiB


def summarise(checks: Sequence[Check], allowance: Allowance) -> str:
    """Gives the outcome, what it rests on, and a table with the worst rows first."""
    order = get_args(Status)
    counts = Counter(check.status for check in checks)
    ranked = sorted(checks, key=lambda c: (order.index(c.status), c.change.mean if c.change else 0))
    shown = ranked[: sum(counts[status] for status in FAILING) + _MOST_PASSING]
    paragraphs = [
        f"## icl-eval check: {'passed' if passed(checks) else 'FAILED'}",
        "; ".join(f"{counts[status]} {status}" for status in order if counts[status]) + ".",
        *_remarks(checks),
        _weakness(checks, allowance.max_drop),
        "\n".join([_HEADER, *map(_row, shown)]),
        f"{len(ranked) - len(shown)} more rows passed." if len(shown) < len(ranked) else "",
        f"A score has dropped if it fell by more than {allowance.tolerance:g} and its whole "
        f"interval is below zero, or by more than {allowance.max_drop:g} whatever the noise. "
        f"Intervals are widened to hold for all tasks at once at {CONFIDENCE:.0%}.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _remarks(checks: Sequence[Check]) -> Iterator[str]:
    for new, old in dict.fromkeys((check.model, check.baseline) for check in checks):
        if old and old != new:
            yield f"{code_span(new)} is set against {code_span(old)}."
    if drops := [-c.change.mean for c in checks if c.change and c.status == "within noise"]:
        yield f"The largest drop that passed as noise is {max(drops):.3f}."
    if shares := [check.unanswered for check in checks if check.unanswered]:
        yield (
            f"In {len(shares)} of {len(checks)} rows, up to {100 * max(shares):.3g}% of the calls "
            "gave no finished reply. They are in no score, and a paired change leaves them out on "
            "both sides."
        )
    if count := sum(check.one_seed for check in checks):
        yield (
            f"In {count} of {len(checks)} rows there is **one seed**. Their intervals hold for its "
            "demonstrations alone, so other seeds may give another verdict. Give icl_seeds several."
        )


def _weakness(checks: Sequence[Check], drop: float) -> str:
    """Says if the study is too small, which its outcome alone would not show."""
    if not (weak := too_weak(checks, drop)):
        return ""
    size, hopeless = size_that_would_do(weak, drop)
    advice = "No study on the examples that are known to exist would do"
    if size:
        advice = f"About {size.seeds:,} seed{'s' * (size.seeds > 1)} by {size.examples:,} examples"
        has_fewer = any(s.most < size.examples for check in weak for s in check.supplies)
        advice += ", or all where there are fewer," * has_fewer + " would do"
        advice += f" for all but {hopeless}, whose known examples are too few" * bool(hopeless)
    return (
        f"**This check is too weak** to tell a drop of {drop:g} from noise in {len(weak)} of its "
        f"{len(checks)} rows. There a smaller drop passes, and noise alone can fail. {advice}."
    )


def _row(check: Check) -> str:
    change, unit = check.change, check.unit
    numbers = ["", check.against, "", ""]
    if change and check.score is not None:
        ends = sorted(unit * end for end in (change.low, change.high) if end is not None)
        bounds = " to ".join(f"{end:+z.3f}" for end in ends)
        reference = f"{check.against} {check.score - unit * change.mean:z.3f}"
        numbers = [f"{check.score:.3f}", reference, f"{unit * change.mean:+z.3f}", bounds]
    condition = f" ({code_span(check.condition)})" if check.condition else ""
    cells = [
        f"**{check.status}**" if check.status in FAILING else check.status,
        code_span(check.model),
        "all tasks" if check.task is None else code_span(check.task) + condition,
        "" if check.k is None else str(check.k),
        metric if re.fullmatch(r"[\w ]*", metric := check.metric or "") else code_span(metric),
        *numbers,
        "; ".join(map(code_span, check.notes)),
    ]
    return f"| {' | '.join(cells)} |"
