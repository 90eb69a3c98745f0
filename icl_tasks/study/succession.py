"""Takes a study's models through their tasks, with one model in memory at a time."""

from collections.abc import Sequence
from pathlib import Path

from icl_tasks.errors import IclError
from icl_tasks.study.failures import Failure, StudyStoppedError, is_disk_full, listed
from icl_tasks.study.jobs import Job
from icl_tasks.study.messages import narrated
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.planning import Study
from icl_tasks.study.processes import join_processes
from icl_tasks.study.running import Runner, free_memory


def run_in_turn(
    work: Sequence[tuple[ModelSpec, Sequence[Job]]], output: Path, *, dry_run: bool
) -> list[Path]:
    """Runs each model's jobs, and returns the results' files. A failure stops no other model."""
    files: list[Path] = []
    failures = []
    for number, (model, jobs) in enumerate(work, start=1):
        study = Study(model, output)
        processes = join_processes(model.device, study.explain)
        if len(work) > 1:
            processes.say(f"Model {number} of {len(work)}: {model.label}")
        try:
            files += _run(Runner(study, jobs), dry_run=dry_run)
        except StudyStoppedError:
            raise
        except Exception as error:
            if len(work) == 1 or any(processes.gather(is_disk_full(error))):
                raise
            failures.append(Failure(model.label, study.explain(error)))
            processes.say(f"FAILED. {failures[-1].reason}")
        if failures:
            free_memory()  # until here, an error may have held on to its model
    if failures:
        raise IclError(f"{len(failures)} of {len(work)} models failed:\n{listed(failures)}")
    return list(dict.fromkeys(files))


def _run(run: Runner, *, dry_run: bool) -> list[Path]:
    for line in narrated(run, dry_run=dry_run):
        run.processes.say(line)
    run.finish()
    return [step.path for step in run.steps if not (dry_run and step in run.missing)]
