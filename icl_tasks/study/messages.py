"""Words the plan and the progress of a study."""

from collections.abc import Iterator, Sequence

from icl_tasks.progress import progress
from icl_tasks.results.growth import size_of
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import read_records
from icl_tasks.study.cost import Cost, expected_pace
from icl_tasks.study.growth import Growth, Piece
from icl_tasks.study.planning import Study

_SHOWN_IF_ANY = ("off_label", "unanswered")
_MOST_METRICS, _MOST_SEEDS = 4, 8


def growth_lines(plans: Sequence[Growth]) -> Iterator[str]:
    """Says what is added to stored results, once for all the tasks that grow alike."""
    labels: dict[str, list[str]] = {}
    for plan in (plan for plan in plans if plan.stored and plan.pieces):
        seeds, count = size_of(plan.to_store[0])
        size = f"{len(seeds)} seeds by " * (len(seeds) > 1) + f"{count} {_columns(plan)}"
        pieces = "; ".join(_piece_words(piece, plan) for piece in plan.pieces)
        labels.setdefault(f"to {size}. To compute: {pieces}.", []).append(plan.asked.label)
    for text, tasks in labels.items():
        yield f"{tasks[0]} grows {text}" if len(tasks) == 1 else f"{len(tasks)} tasks grow {text}"


def _columns(plan: Growth) -> str:
    return f"{plan.asked.result.method.axes[1]}s"


def _piece_words(piece: Piece, plan: Growth) -> str:
    seeds, count = size_of(plan.asked.result)
    words = f"{_columns(plan)} {piece.examples.start + 1} to {piece.examples.stop}"
    if len(piece.seeds) > _MOST_SEEDS:
        words += f" of {len(piece.seeds)} seeds"
    elif piece.seeds:
        words += f" of seeds {','.join(map(str, piece.seeds))}"
    is_asked = {*piece.seeds} <= seeds and piece.examples.stop <= count
    return words if is_asked else f"{words} (filled in, so that all seeds have the same examples)"


def scores_line(result: TaskResult, seconds: float, seconds_left: float) -> str:
    scores = [f"{m} {result.scores[m]:.3f}" for m in result.metrics[:_MOST_METRICS]]
    scores += [f"{m} {share:.3g}" for m in _SHOWN_IF_ANY if (share := result.scores.get(m))]
    scores += ["sampled"] * result.record.sampled
    left = f"; about {duration(seconds_left)} left" if seconds_left else ""
    return f"{', '.join(scores)} ({duration(seconds)}{left})"


def cost_table(study: Study, plans: Sequence[Growth]) -> str:
    """The table of a dry run, which counts only the trials that are missing."""
    missing = [plan for plan in plans if plan.pieces]
    pace = expected_pace(study.model, read_records(study.folder)) if missing else None
    costs = {
        id(plan): [study.measure(p.step, p.seeds, len(p.examples)) for p in plan.pieces]
        for plan in progress("Sizing the tasks" if study.processes.is_first else None, missing)
    }

    def cells(costs: Sequence[Cost]) -> tuple[str, ...]:
        sent, computed, host, _ = map(sum, zip(*costs, strict=True))
        time = duration(host + computed / pace.tokens_per_second) if pace else "?"
        return f"{sent:,}", f"{computed:,}", duration(host), time

    rows: list[tuple[str, ...]] = [
        ("Task", "k", "Examples", "Tokens sent", "Tokens computed", "Host time", "Time")
    ]
    for plan in plans:
        numbers = cells(costs[id(plan)]) if plan.pieces else ("", "", "", "stored")
        count = max(result.example_count for result in (plan.asked.result, *plan.stored))
        rows.append((plan.asked.job.label, str(plan.asked.result.k), str(count), *numbers))
    if missing:
        rows.append(("To run", "", "", *cells([cost for each in costs.values() for cost in each])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([r[0].ljust(widths[0]), *map(str.rjust, r[1:], widths[1:])]) for r in rows]
    lines.append("Tokens and the host's time are estimated from each task's first examples.")
    if pace:
        lines.append(f"Time is the host's and the model's. The model's is from {pace.basis}.")
    elif missing:
        lines.append("The model's time is unknown until it has run a task into this folder.")
    return "\n".join(lines)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
