"""Sizes a search with no weights loaded: its rows, formats, budget and random prompts."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.random import RandomState

from icl_tasks.analysis.runs import SEEDS
from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.experiments.search.asking import Asker
from icl_tasks.experiments.search.formats import PromptFormat, formats_of
from icl_tasks.experiments.search.halving import Space, in_turns
from icl_tasks.experiments.search.scorer import Candidate, Scorer
from icl_tasks.harness.setup import CALIBRATION_ROWS, Setup
from icl_tasks.protocol.experiment import PAPER_SEEDS
from icl_tasks.protocol.layout import Style
from icl_tasks.protocol.method import method_of, methods
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.saved_prompt import SavedPrompt
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.report.wording import counted
from icl_tasks.results.redaction import digest
from icl_tasks.study.jobs import Job
from icl_tasks.study.planning import Step, Study

BUDGET = 250_000
"""Tokens, unless prompts are so long that this would buy too few."""

_MOST_EXAMPLES = 500  # more would hardly narrow the gain, whose noise is mostly that of prompts
_FIRST_RUNG, _LEAST_DEVELOPMENT = CALIBRATION_ROWS, 8
_LEAST_PROMPTS, _LEAST_SEEDS, _MOST_SEEDS = 8, 5, 20
_COSTLY = 1 / 50  # of the budget, for one candidate


class Choices(NamedTuple):
    """The flags that only a search has."""

    methods: Sequence[str] = ()
    wordings: Sequence[Style | None] = ()
    instructions: Sequence[str] = ()
    rows: Sequence[int] = ()
    metric: str | None = None
    budget: int | None = None


@dataclass(frozen=True)
class Plan:
    setup: Setup
    step: Step
    """This and the setup are of one random prompt on the evaluation set."""
    random: Job
    space: Space
    scorer: Scorer
    budget: int
    left_out: Mapping[PromptFormat, str]
    """The formats that it will not try, and why."""

    def id_of(self, winner: SavedPrompt) -> str:
        """A hash of the search and its winner, which a server may decide anew."""
        space, record = self.space, self.setup.record.deciding() | {SEEDS: None}
        listed = self.numbers(space.rows) if space.tries_all_rows else None
        choices = [[format.about() for format in space.formats], space.k, listed, space.order]
        model = [self.scorer.model.identity, self.scorer.model.scorer]
        return digest([model, record, choices, self.scorer.metric, self.budget, winner.id])[:12]

    def numbers(self, rows: Sequence[Example]) -> list[int]:
        """Where rows of the pool are in their table."""
        places, in_table = self.setup.experiment.pool.places_of(rows), self.setup.dataset.pool_rows
        return [int(in_table[place]) for place in places] if in_table else places


def plan_search(study: Study, job: Job, choices: Choices) -> Plan:
    """Takes the job that `icl-eval run` would make of the same flags."""
    for name in choices.methods:
        if not method_of(name).ranked:
            known = ", ".join(name for name, method in methods().items() if method.ranked)
            raise IclError(f"A search has the methods {known}. It cannot go by {name!r}.")
    job = replace(job, k=job.k if job.k is not None else len(choices.rows) or None)
    job = replace(job, limit=job.limit or _MOST_EXAMPLES)
    study.check([job])
    step, task = study.prepare(job)
    setup: Setup = task.setup
    _check(setup)
    metadata, pool = study.model.task_metadata(job.metadata), setup.experiment.pool
    formats = formats_of(setup, metadata, choices.methods, choices.wordings, choices.instructions)
    rows, development = _parted(setup, choices.rows)
    rungs = _rungs(len(development))
    inputs = tuple(row.input for row in development[: rungs[0]])
    dataset = replace(setup.dataset, pool=pool)  # so that no candidate indexes it again
    formats = [
        replace(each, setup=replace(each.setup, dataset=dataset), calibration_inputs=inputs)
        for each in formats
    ]
    ask = Asker(study, "icl_request" in job.metadata)
    scorer = Scorer(study.model, development, rungs, _metric(step, choices.metric), ask)
    order = setup.settings.order if "order" in setup.settings.model_fields_set else None
    balanced = setup.settings.select == "balanced"
    space = Space(formats, rows, setup.k, bool(choices.rows), balanced, order)
    left_out = _too_long(space, scorer)
    space = replace(space, formats=[format for format in formats if format not in left_out])
    budget, costly = _budget(space, scorer, choices.budget)
    space = replace(space, formats=[format for format in space.formats if format not in costly])
    first = Candidate(space.formats[0], tuple(rows[: space.k]))
    affordable = itertools.takewhile(lambda n: scorer.cost([first], n) <= _COSTLY * budget, rungs)
    scorer = replace(scorer, rungs=rungs[: max(len([*affordable]), 3)])
    count = int(budget / 3 / step.tokens_at(1, step.examples))
    usual = [*PAPER_SEEDS, *range(1000, 1000 + _MOST_SEEDS)]
    seeds = setup.settings.seeds or usual[: min(max(count, _LEAST_SEEDS), _MOST_SEEDS)]
    random = replace(job, metadata={**job.metadata, SEEDS: list(seeds)})
    return Plan(setup, step, random, space, scorer, budget, left_out | costly)


def _check(setup: Setup) -> None:
    settings = setup.settings
    refusals = {
        "A search needs demonstrations. Give --num_fewshot 1 or more.": not setup.k,
        "A search makes its own prompt. Leave out icl_prompt; --rows and --wordings fix parts of "
        "one.": settings.prompt,
        "A search varies all by itself. Leave out icl_vary.": settings.vary != "demos",
        f"A search finds one prompt for all queries. Leave out icl_select={settings.select}.": (
            SELECTORS[settings.select].per_query
        ),
        "Production has no batch to calibrate on. Use icl_calibration=pool, which measures the "
        "same bias on rows of the pool.": settings.calibration == "batch",
        "One random prompt cannot say what a search gained. Give icl_seeds several, or leave it "
        "unset.": len(setup.experiment.seeds) < 2,
        f"A search finds one prompt, and {setup.dataset.name} is a group. Name a subtask.": (
            setup.record.subtasks
        ),
    }
    for message in filter(refusals.get, refusals):
        raise IclError(message)


def _metric(step: Step, asked: str | None) -> str:
    """The share that reports rank the task by, unless another is asked for."""
    method, record = step.result.method, step.result.record
    names = [*method.measures, method.headline or "", "macro_f1" if record.classes else ""]
    result = replace(step.result, scores=dict.fromkeys(names, 0.0))
    known = [name for name in result.metrics if result.is_share(name)]
    if (metric := asked or result.default_metric) not in known:
        choice = f"Give --metric {' or '.join(known)}." if known else "This task has none."
        raise IclError(
            f"A search needs a share of right answers to go by, not {metric!r}. {choice}"
        )
    return str(metric)


def _parted(setup: Setup, numbers: Sequence[int]) -> tuple[list[Example], list[Example]]:
    """Parts the pool into rows to try and development rows. None repeats another, or a query."""
    dataset, pool, k, rng = setup.dataset, setup.experiment.pool, setup.k, RandomState(0)
    usable = pool.without(dataset.evaluation)
    listed = _listed(setup, usable, numbers)
    rest = usable.without(listed).distinct()
    has_classes = dataset.classification and rest
    shuffled = (
        rest.in_proportion(rng) if has_classes else [rest[i] for i in rng.permutation(len(rest))]
    )
    cut = len(rest) if listed else min(len(rest) // 2, len(rest) - k)
    if cut < _LEAST_DEVELOPMENT:
        raise IclError(
            f"A search at k = {k} needs {_LEAST_DEVELOPMENT} development rows besides those to "
            f"try, and the pool of {dataset.name} has only {len(rest) + len(listed)} distinct rows "
            "that are not in the evaluation set. Add rows to the pool, or lower --num_fewshot."
        )
    others = in_turns(shuffled[cut:]) if has_classes else shuffled[cut:]
    return listed or others, shuffled[:cut]


def _listed(setup: Setup, usable: Pool, numbers: Sequence[int]) -> list[Example]:
    """The rows that `--rows` names."""
    if not numbers:
        return []
    dataset, ids = setup.dataset, set(map(id, usable))
    rows = dict(zip(dataset.pool_rows or itertools.count(), setup.experiment.pool, strict=False))
    for number in numbers:
        if id(rows.get(number)) not in ids:
            raise IclError(
                f"--rows has {number}, which is no row of the pool of {dataset.name}, or is in the "
                "evaluation set too. Rows count from 0, as in influence.csv."
            )
    listed = list(dict.fromkeys(rows[number] for number in numbers))
    if len(listed) < setup.k:
        raise IclError(
            f"--rows has {len(listed)} distinct rows, fewer than k = {setup.k}. Add some."
        )
    return listed


def _rungs(most: int) -> list[int]:
    """Each is twice the one before. The last may be cut to the rows that there are."""
    doubling = (_FIRST_RUNG << step for step in itertools.count())
    return [*itertools.takewhile(lambda rows: rows < 0.8 * most, doubling), most]


def _too_long(space: Space, scorer: Scorer) -> dict[PromptFormat, str]:
    """Finds the formats in which most prompts do not fit the window."""
    draws = [*itertools.islice(space.draws(space.rows[: 8 * space.k], RandomState(0)), 4)]
    why = (
        f"most prompts of k = {space.k} demonstrations do not fit the window of "
        f"{space.formats[0].setup.experiment.window} tokens"
    )
    left_out = {
        format: why
        for format in space.formats
        if 2 * sum(scorer.fits(Candidate(format, rows)) for rows in draws) < len(draws)
    }
    if all(format in left_out or format.is_optional for format in space.formats):
        raise IclError(f"In every format, {why}. Lower --num_fewshot or icl_max_input_tokens.")
    return left_out


def _budget(space: Space, scorer: Scorer, asked: int | None) -> tuple[int, dict[PromptFormat, str]]:
    """Settles the budget, and finds the formats that nobody asked for and it cannot pay."""

    def cost(*formats: PromptFormat) -> int:
        rows = tuple(space.rows[: space.k])
        return scorer.cost((Candidate(format, rows) for format in formats), scorer.rungs[0])

    needed = [format for format in space.formats if not format.is_optional]
    least = 2 * cost(*needed) + _LEAST_PROMPTS * max(map(cost, needed))
    if asked is not None and asked < least:
        raise IclError(
            f"--budget {asked} is too little to try {counted(len(needed), 'format')} and a few "
            f"prompts. Give at least {least}."
        )
    budget = asked or max(BUDGET, round(3 * least, -4))
    why = "it costs too much for this budget. --methods can ask for it"
    return budget, {f: why for f in space.formats if f.is_optional and cost(f) > _COSTLY * budget}
