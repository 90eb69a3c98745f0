"""Does what `icl-eval search` does: plans, searches, exports, and judges the winner."""

import os
import sys
import time
from base64 import b64encode
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import SCORE, ends, interval
from icl_tasks.analysis.labels import printable
from icl_tasks.analysis.runs import SEEDS, runs_of
from icl_tasks.errors import IclError, warn_once
from icl_tasks.experiments.search import record as files
from icl_tasks.experiments.search.export import for_production
from icl_tasks.experiments.search.formats import PromptFormat
from icl_tasks.experiments.search.halving import Found, Search
from icl_tasks.experiments.search.planning import Choices, Plan, plan_search
from icl_tasks.experiments.search.record import Bounded, Round, RowInfluence, SearchRecord
from icl_tasks.experiments.search.section import findings
from icl_tasks.progress import progress
from icl_tasks.protocol.saved_prompt import as_file
from icl_tasks.report.terminal import print_parts
from icl_tasks.report.wording import METRICS, counted, points
from icl_tasks.results.redaction import digest
from icl_tasks.results.store import read_file, read_records
from icl_tasks.study.cost import expected_pace
from icl_tasks.study.messages import duration
from icl_tasks.study.planning import Study
from icl_tasks.study.running import Work, run_in_turn

_CHOSEN = ("icl_select", "icl_order", "icl_separator")
"""The settings that say how to make a prompt, and that are spent once it is made."""


def run_search(work: Work, output: Path, choices: Choices, *, dry_run: bool) -> None:
    """Takes one model with the job of its random prompts."""
    if len(work) > 1 or len(work[0][1]) > 1:
        raise IclError(
            "A search finds one prompt, for one model, one dataset and one --num_fewshot. Run the "
            "command once for each."
        )
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise IclError("A search runs in one process. Start it without accelerate launch.")
    ((model, (job,)),) = work
    files.check_replaceable(output)
    earlier = files.read_searches([output / files.KEPT])
    plan = plan_search(study := Study(model, output), job, choices)
    print(*_plan_lines(study, plan, dry_run), sep="\n", flush=True)
    if dry_run:
        return

    scorer = plan.scorer
    if not model.has_known_weights and scorer.ask.file.exists():
        warn_once(
            f"The replies in {scorer.ask.file} are reused. If the model behind the server has "
            "changed, give it a new --name."
        )
    with ExitStack() as stack:
        # The bar comes after the one that loading the model shows.
        bar = cache(lambda: stack.enter_context(progress("Searching", total=plan.budget)))
        scorer.on_progress = lambda spent: bar().update(spent - bar().n)
        search = Search(plan.space, scorer, plan.budget, _say_round)
        found = search.run()
    format, rows = found.winner.candidate
    winner, first = format.showing(rows), scorer.development[: scorer.rungs[0]]
    production = {"model": study.name} | for_production(
        winner, first, partial(scorer.replies, winner)
    )
    assert winner.saved
    name = plan.id_of(winner.saved)
    path = files.keep(output, name, files.PROMPT, as_file(winner.saved, production))

    print("\nThe winner and the random prompts meet the evaluation set.", flush=True)
    settings = {key: value for key, value in plan.random.metadata.items() if key not in _CHOSEN}
    settings |= {"icl_prompt": str(path), SEEDS: settings[SEEDS][:1]}
    jobs = [replace(plan.random, task=winner.task.name, metadata=settings), plan.random]
    run_in_turn([(model, jobs)], output, dry_run=False, load=lambda: scorer.ask.lm)
    results = (read_file(study.prepare(job)[0].path) for job in jobs)
    best, random = (runs_of([result], scorer.metric)[0] for result in results)
    gain = Estimate.between(best.subset, best, random, scorer.metric)
    record = _record(name, plan, search, found, gain)
    record = record.model_copy(update={"other_searches": record.others_among(earlier)})
    files.publish(output, record)
    print()
    print_parts([*findings(record), f"Wrote {', '.join(files.FILES)} in {output}"])


def _plan_lines(study: Study, plan: Plan, with_time: bool) -> list[str]:
    space, scorer, metric = plan.space, plan.scorer, plan.scorer.metric
    seeds, examples = len(plan.random.metadata[SEEDS]), plan.step.examples
    held_out_tokens = round(plan.step.tokens_at(seeds + 1, examples))
    name = plan.random.dataset_name or plan.step.result.record.dataset
    lines = [
        f"Searching {name} at k = {space.k} by {METRICS.get(metric, metric)}, with "
        f"{counted(len(space.formats), 'format')}, up to {scorer.rungs[-1]} development rows and "
        f"a budget of {plan.budget:,} tokens.",
        f"Then the winner and {counted(seeds, 'random prompt')} meet {counted(examples, 'example')}"
        f" of the evaluation set, for about {held_out_tokens:,} tokens more.",
        *(printable(f"Left out {format}, since {why}.") for format, why in plan.left_out.items()),
    ]
    if with_time and (pace := expected_pace(study.model, read_records(study.folder))):
        takes = duration((plan.budget + held_out_tokens) / pace.tokens_per_second)
        lines.append(f"With nothing stored, that takes about {takes}, by {pace.basis}.")
    return lines


def _say_round(done: Round) -> None:
    tqdm.write(
        f"{done.stage.capitalize()}: {done.prompts} on {done.rows} rows. Best {points(done.best)}, "
        f"mean {points(done.mean)}. {done.tokens:,} tokens so far."
    )
    sys.stdout.flush()


def _record(name: str, plan: Plan, search: Search, found: Found, gain: Estimate) -> SearchRecord:
    winner, (best, random), metric = found.winner, gain.runs, plan.scorer.metric
    scores = (Estimate.of(run, metric=metric).paired_with(gain) for run in gain.runs)
    held_out, usual = (Bounded.of(score.interval) for score in scores)
    prints = np.array([*map(plan.setup.fingerprint, range(best.result.example_count))], "<u8")
    measure = "the right class's probability after batch calibration"
    return SearchRecord(
        id=name,
        finished=time.time(),
        model=best.model,
        model_sha256=digest(best.result.model_identity),
        dataset=best.subset.dataset,
        k=plan.space.k,
        metric=metric,
        development=Bounded.of(interval(winner.parts[None], scale=SCORE)),
        held_out=held_out,
        random=usual,
        gain=Bounded.of(gain.interval),
        development_rows=len(winner.parts),
        examples=best.result.example_count,
        random_prompts=len(random.record.icl_seeds),
        marks=list(gain.caveats),
        other_searches=0,
        budget=plan.budget,
        tokens=search.scorer.spent,
        winner=winner.candidate.format.about(),
        random_format=PromptFormat(plan.setup, None).about(),
        winner_rows=plan.numbers(winner.candidate.rows),
        rounds=search.rounds,
        influence_measure=METRICS.get(metric, metric) if winner.chances is None else measure,
        agreement=found.influences.agreement,
        halves_agree=found.influences.halves_agree,
        influences=_rows(plan, found),
        fingerprints=b64encode(prints.tobytes()).decode(),
    )


def _rows(plan: Plan, found: Found) -> list[RowInfluence]:
    """Lists the rows that a random prompt held, the most helpful first."""
    rows, measured = [], found.influences
    for number, row, value, count in zip(
        plan.numbers(found.tried), found.tried, measured.by_row, measured.counts, strict=True
    ):
        mean, low, high = ends("influence", value).values()
        about: Any = {"row": number, "text": row.whole_input, "label": row.answer, "prompts": count}
        rows += [RowInfluence(**about, influence=mean, low=low, high=high)] * bool(count)
    return sorted(rows, key=lambda row: (row.influence is None, -(row.influence or 0)))
