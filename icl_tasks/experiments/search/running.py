"""Does what `icl-eval search` does: plans, searches, exports, and judges the winner."""

import os
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Sequence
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
from icl_tasks.experiments.search.asking import ask_model
from icl_tasks.experiments.search.export import for_production
from icl_tasks.experiments.search.formats import PromptFormat
from icl_tasks.experiments.search.halving import Found, Round, Search
from icl_tasks.experiments.search.planning import Choices, Plan, plan_search
from icl_tasks.experiments.search.record import Bounded, RoundRecord, RowInfluence, SearchRecord
from icl_tasks.experiments.search.section import findings
from icl_tasks.harness.api_client import REPLIES_FILE
from icl_tasks.harness.back_end import adapt, prepare
from icl_tasks.progress import progress
from icl_tasks.protocol.saved_prompt import as_file
from icl_tasks.report.terminal import print_parts
from icl_tasks.report.wording import METRICS, counted, points
from icl_tasks.results.redaction import digest
from icl_tasks.results.store import read_file, read_records
from icl_tasks.study.cost import expected_pace
from icl_tasks.study.jobs import Job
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
    print(*_plan_lines(plan, dry_run), sep="\n", flush=True)
    if dry_run:
        return

    replies = study.folder / ".replies"
    if not model.has_known_weights and (replies / REPLIES_FILE).exists():
        warn_once(
            f"The replies in {replies / REPLIES_FILE} are reused. If the model behind the server "
            "has changed, give it a new --name."
        )

    @cache
    def load() -> Any:
        adapt(lm := model.load(), replies)
        prepare(lm, "icl_request" in job.metadata, model.chat.apply_chat_template)
        return lm

    scorer = replace(plan.scorer, ask=partial(ask_model, load, replies))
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
    best = replace(plan.random, task=winner.task.name, metadata=settings)
    gain = _held_out(study, [best, plan.random], plan.metric, load)
    record = _record(name, plan, search, found, gain)
    record = record.model_copy(update={"other_searches": record.others_among(earlier)})
    files.publish(output, record)
    print()
    print_parts([*findings(record), f"Wrote {', '.join(files.FILES)} in {output}"])


def _plan_lines(plan: Plan, with_time: bool) -> list[str]:
    space, scorer, study = plan.space, plan.scorer, plan.study
    seeds, examples = len(plan.random.metadata[SEEDS]), plan.step.examples
    name = plan.random.dataset_name or plan.step.result.record.dataset
    lines = [
        f"Searching {name} at k = {space.k} by {METRICS.get(plan.metric, plan.metric)}, with "
        f"{counted(len(space.formats), 'format')}, up to {scorer.rungs[-1]} development rows and "
        f"a budget of {plan.budget:,} tokens.",
        f"Then the winner and {counted(seeds, 'random prompt')} meet {counted(examples, 'example')}"
        f" of the evaluation set, for about {plan.held_out_tokens:,} tokens more.",
        *(printable(f"Left out {format}, since {why}.") for format, why in plan.left_out.items()),
    ]
    if with_time:
        efforts = (result.effort for result in read_records(study.folder) if result.effort)
        if pace := expected_pace(study.model, efforts):
            seconds = (plan.budget + plan.held_out_tokens) / pace.tokens_per_second
            lines.append(
                f"With nothing stored, that takes about {duration(seconds)}, by {pace.basis}."
            )
    return lines


def _say_round(round: Round) -> None:
    done = _round_record(round)
    tqdm.write(
        f"{done.stage.capitalize()}: {done.prompts} on {done.rows} rows. Best {points(done.best)}, "
        f"mean {points(done.mean)}. {done.tokens:,} tokens so far."
    )
    sys.stdout.flush()


def _round_record(round: Round) -> RoundRecord:
    scores = [scored.means[0] for scored in round.scored]
    size = {"prompts": len(round.scored), "rows": len(round.scored[0].parts)}
    mean = sum(scores) / len(scores)
    return RoundRecord(stage=round.stage, **size, tokens=round.spent, best=scores[0], mean=mean)


def _held_out(study: Study, jobs: Sequence[Job], metric: str, load: Callable[[], Any]) -> Estimate:
    """Runs two jobs as any study's, and gives the first one's score less the second's."""
    run_in_turn([(study.model, jobs)], study.output, dry_run=False, load=load)
    best, random = (runs_of([read_file(study.prepare(job)[0].path)], metric)[0] for job in jobs)
    return Estimate.between(best.subset, best, random, metric)


def _record(name: str, plan: Plan, search: Search, found: Found, gain: Estimate) -> SearchRecord:
    winner, (best, random) = found.winner, gain.runs
    scores = (Estimate.of(run, metric=plan.metric).paired_with(gain) for run in gain.runs)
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
        metric=plan.metric,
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
        rounds=list(map(_round_record, search.rounds)),
        influence_measure=METRICS.get(plan.metric, plan.metric)
        if winner.chances is None
        else measure,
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
