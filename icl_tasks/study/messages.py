"""Words the plan and the progress of a study."""

from collections.abc import Collection, Iterator

from icl_tasks.progress import progress
from icl_tasks.study.cost import Cost, expected_pace
from icl_tasks.study.failures import Failure, listed
from icl_tasks.study.running import FinishedStep, Runner, stored_results

_SHOWN_IF_ANY = ("off_label", "unanswered")


def narrated(run: Runner, *, dry_run: bool) -> Iterator[str]:
    """Runs the tasks and gives a line as each ends, or in a dry run the table of their costs."""
    if run.failures and run.steps:
        yield f"These tasks cannot run:\n{listed(run.failures)}"
    missing = len(run.missing)
    yield f"Tasks: {run.task_count}. Stored: {len(run.steps) - missing}. To run: {missing}."
    if run.lacks_heads:
        yield "The heads' induction scores are to be measured too."
    if dry_run:
        yield _plan(run)
    elif run.steps:
        for count, ended in enumerate(run.execute(), start=1):
            yield f"[{count}/{missing}] {_line(ended)}"
        yield f"The results of {run.names} are in {run.study.folder}"


def _line(ended: FinishedStep) -> str:
    outcome = ended.outcome
    if outcome is None:
        return f"{ended.step.label}: stored by another run"
    if isinstance(outcome, Failure):
        return f"{ended.step.label}: FAILED. {outcome.reason}"
    scores = [f"{m} {outcome.scores[m]:.3f}" for m in ("acc", "macro_f1") if m in outcome.scores]
    scores += [f"{m} {share:.3g}" for m in _SHOWN_IF_ANY if (share := outcome.scores.get(m))]
    scores += ["sampled"] * outcome.record.sampled
    left = f"; about {_duration(ended.seconds_left)} left" if ended.seconds_left else ""
    return f"{ended.step.label}: {', '.join(scores)} ({_duration(ended.seconds)}{left})"


def _plan(run: Runner) -> str:
    study, steps, missing = run.study, run.steps, run.missing
    back_end = study.model.back_end
    efforts = (stored.effort for stored in stored_results(study) if stored.effort)
    pace = expected_pace(study.model, efforts) if missing else None

    title = "Sizing the tasks" if run.processes.is_first else None
    costs = {step.path: study.measure(step) for step in progress(title, missing)}

    def cells(costs: Collection[Cost]) -> tuple[str, ...]:
        sent = sum(cost.tokens.sent for cost in costs)
        computed = sum(cost.tokens.computed(back_end) for cost in costs)
        host = sum(cost.host_seconds for cost in costs)
        time = _duration(host + computed / pace.tokens_per_second) if pace else "?"
        return f"{sent:,}", f"{computed:,}", _duration(host), time

    rows: list[tuple[str, ...]] = [
        ("Task", "k", "Examples", "Tokens sent", "Tokens computed", "Host time", "Time")
    ]
    for step in steps:
        own = cells([costs[step.path]]) if step in missing else ("", "", "", "stored")
        rows.append((step.job.label, str(step.k), str(step.examples), *own))
    rows += [("To run", "", "", *cells(costs.values()))] if missing else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([r[0].ljust(widths[0]), *map(str.rjust, r[1:], widths[1:])]) for r in rows]
    lines.append("Tokens and the host's time are estimated from each task's first examples.")
    if pace:
        lines.append(f"Time is the host's and the model's. The model's is from {pace.basis}.")
    elif missing:
        lines.append("The model's time is unknown until it has run a task into this folder.")
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
