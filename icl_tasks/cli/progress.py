"""Prints the plan and the progress of `icl-eval run`."""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.results.redaction import scrub
from icl_tasks.study import running
from icl_tasks.study.cost import expected_pace
from icl_tasks.study.planning import Failure, Step, Study
from icl_tasks.study.presets import Job
from icl_tasks.study.team import Team, join_team

_log = logging.getLogger(__name__)


def carry_out(study: Study, jobs: Sequence[Job], *, dry_run: bool) -> None:
    team = join_team(study.subject.device, study.explain)
    say: Callable[[str], None] = partial(print, flush=True) if team.rank == 0 else lambda _: None
    with team.together():
        steps, failures = study.plan(jobs)
    missing = running.missing_steps(steps, team)
    if failures and steps:
        say(f"These tasks cannot run:\n{_listed(failures)}")
    if len(missing) < len(steps) and not study.subject.has_known_weights:
        _log.warning(
            "Stored results are reused, though this model's weights cannot be seen. If they have "
            "changed, give the model a new --name."
        )
    total = len(steps) + len(failures)
    say(f"Tasks: {total}. Stored: {len(steps) - len(missing)}. To run: {len(missing)}.")
    if dry_run:
        say(_plan(study, steps, missing))
    elif steps:
        with team.together():
            name = running.settle_name(study) if team.rank == 0 else ""
        for count, progress in enumerate(_run(study, name, missing, team), start=1):
            say(f"[{count}/{len(missing)}] {_line(progress)}")
            failures += [progress.outcome] if isinstance(progress.outcome, Failure) else []
        say(f"The results of {name} are in {study.folder}")
    team.gather(None)  # the launcher ends all processes when the first exits with a failure
    if failures:
        raise IclError(f"{len(failures)} of {total} tasks failed:\n{_listed(failures)}")


@contextmanager
def guarded(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Keeps the secrets of `arguments` out of warnings and errors, which end up in CI logs."""

    class Scrubbing(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return scrub(super().format(record), arguments)

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Scrubbing("%(levelname)s: %(message)s"))
    handler.setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    try:
        yield
    except IclError as error:
        raise IclError(scrub(str(error), arguments)) from None
    except Exception:
        raise IclError(scrub(traceback.format_exc(chain=False), arguments)) from None
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)


def _run(study: Study, name: str, steps: Sequence[Step], team: Team) -> Iterator[running.Progress]:
    if not steps:
        return
    lm = running.load_model(study, team)
    with (
        Path(os.devnull).open("w") as nowhere,  # a log has no use for each task's progress bars
        redirect_stderr(sys.stderr if sys.stderr.isatty() else nowhere),
    ):
        yield from running.run_steps(study, name, lm, steps, team)


def _line(progress: running.Progress) -> str:
    outcome = progress.outcome
    if outcome is None:
        return f"{progress.step.label}: stored by another run"
    if isinstance(outcome, Failure):
        return f"{progress.step.label}: FAILED. {outcome.reason}"
    scores = [f"{m} {outcome.scores[m]:.3f}" for m in ("acc", "macro_f1") if m in outcome.scores]
    left = f"; about {_duration(progress.seconds_left)} left" if progress.seconds_left else ""
    return f"{progress.step.label}: {', '.join(scores)} ({_duration(progress.seconds)}{left})"


def _plan(study: Study, steps: Sequence[Step], missing: Sequence[Step]) -> str:
    back_end = study.subject.back_end
    efforts = (stored.effort for stored in running.stored_results(study) if stored.effort)
    pace = expected_pace(study.subject, efforts) if missing else None

    def row(title: str, k: object, examples: object, rows: Sequence[Step]) -> tuple[str, ...]:
        computed = sum(step.tokens.computed(back_end) for step in rows)
        time = _duration(computed / pace.tokens_per_second) if pace else "?"
        sent = sum(step.tokens.sent for step in rows)
        return title, str(k), str(examples), f"{sent:,}", f"{computed:,}", time

    header: tuple[str, ...] = ("Task", "k", "Examples", "Tokens sent", "Tokens computed", "Time")
    rows = [header]
    for step in steps:
        cells = row(step.job.task, step.k, step.examples, [step])
        rows.append(cells if step in missing else (*cells[:-1], "stored"))
    rows += [row("To run", "", "", missing)] if missing else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([r[0].ljust(widths[0]), *map(str.rjust, r[1:], widths[1:])]) for r in rows]
    lines.append("Tokens are estimated from each task's first examples.")
    if pace:
        lines.append(f"Times are from {pace.basis}.")
    elif missing:
        lines.append("Times are unknown until this model has run a task into this folder.")
    return "\n".join(lines)


def _listed(failures: Sequence[Failure]) -> str:
    tasks: dict[str, list[str]] = {}
    for failure in failures:
        tasks.setdefault(failure.reason, []).append(failure.task)
    return "\n".join(f"  {'; '.join(dict.fromkeys(n))}: {why}" for why, n in tasks.items())


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
