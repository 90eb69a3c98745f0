"""Hendel et al.'s task vector: one hidden state stands in for the demonstrations.

The report sets it between the query alone and the full prompt, in accuracy, since a result has no
other score for the blocks that were not chosen. Datasets are not averaged, since each has its own
best block.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, cast

from pydantic import AfterValidator, Field

from icl_tasks.analysis.caveats import Caveats, caveats_of
from icl_tasks.analysis.contrasts import GOLD, NO_DEMOS
from icl_tasks.analysis.estimator import Estimate
from icl_tasks.analysis.intervals import Interval
from icl_tasks.analysis.runs import Run, Subset, outgrown
from icl_tasks.analysis.series import Arm, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.plugins import load_plugins
from icl_tasks.protocol.experiment import Experiment, Trial, corpus_without
from icl_tasks.protocol.method import DEFAULT_METHOD, WITH_ERROR, Method, Metric
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Outcome, log_loss
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.selectors import SELECTORS, at_random
from icl_tasks.protocol.settings import Role, Settings
from icl_tasks.protocol.tokens import Request
from icl_tasks.protocol.variants import VARIANTS
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section, titled
from icl_tasks.report.figure import COLOURS, Figure, Line, Look, Plot, Point, looks_of
from icl_tasks.results.redaction import digest

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

BY_BLOCK = "loglikelihood_by_block"
"""The request type. Its reply is that to `loglikelihood`, once for each block."""

_PLAIN = "gold_labels"
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 10, 50


def _known_variant(name: str) -> str:
    load_plugins()
    if name not in VARIANTS:
        raise ValueError("no such variant")
    return name


class TaskVectorSettings(Settings):
    vector_from: Annotated[str, AfterValidator(_known_variant), Role.NOTE] = Field(
        _PLAIN, description="a variant of `icl-eval list`"
    )


class TaskVectorMethod(Method):
    """Its tasks' names have no variant: `icl_vector_from` gives that."""

    summary = "The direct method, with the demonstrations' task vector in their place"
    task_name = "icl_task_vector_{dataset}"
    kinds = ("classification", "free_answer")
    settings = TaskVectorSettings
    needs = frozenset({"loglikelihood", "patch"})
    request_type = BY_BLOCK
    unsupported = (
        "The icl_task_vector tasks patch hidden states, which the back end {back_end} cannot do. "
        "Use --model hf-icl."
    )
    made_up_reply = (Method.made_up_reply,)
    arrays: ClassVar = {"block": (), "correct_by_block": ("layer",)}
    fixed_by_seed = ("block",)

    def variants(self, spec: "DatasetSpec | None") -> list[str]:
        return [_PLAIN]

    def in_study(self, task: "TaskId", metadata: Mapping[str, Any]) -> tuple["TaskId", Any]:
        if not task.uses_demos:  # no vector is the plain task
            return replace(task, method=DEFAULT_METHOD), {}
        given = metadata.get("icl_vector_from", task.variant)
        if task.variant not in (given, _PLAIN):
            raise IclError(
                f"The variant {task.variant} and icl_vector_from={given} name different task "
                "vectors. Leave out the setting, and name each vector's demonstrations in "
                "--variants."
            )
        return task, {"icl_vector_from": given} if given != _PLAIN else {}

    def as_run(self, task: "TaskId", settings: TaskVectorSettings) -> "TaskId":
        return replace(task, variant=settings.vector_from)

    def check(self, task: "TaskId", settings: Settings, flags: "Flags") -> None:
        if SELECTORS[settings.select].per_query:
            raise IclError(
                f"{task.label} has one vector for all queries, and icl_select={settings.select} "
                "chooses demonstrations for each. Use random or balanced."
            )
        if not task.uses_demos:
            raise IclError(
                f"icl_vector_from={task.variant} has no demonstrations. Name another variant."
            )

    def experiment(self, setup: "Setup") -> Experiment:
        return setup.build(TaskVector)

    def run(self, setup: "Setup", examples: Sequence[int]) -> str:
        """Names the vectors' files by all that decides them, besides the model and the seed."""
        task, conditions = setup.task, digest(setup.record.portable())[:8]
        return f"{task.name}-{task.variant}-k{setup.experiment.k}-{conditions}"

    def shown(self, trial: Trial, sections: dict[str, str]) -> dict[str, str]:
        source = cast(Any, trial.requests[0]).source
        heading = "Demonstrations and dummy query, whose last token gives the vector"
        return {heading: source.context + source.continuation} | sections

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        metrics = super().metrics(values)
        if (correct := values.get("correct_by_block")) is not None:
            for block in range(correct.shape[2]):
                metrics[f"acc_layer_{block}"] = Metric(correct[..., block], WITH_ERROR, True)
        return metrics | ({"layer": Metric(values["block"])} if "block" in values else {})


@dataclass(slots=True, unsafe_hash=True, kw_only=True)
class Marked(Request):
    """A request that knows where its answer starts. The token before that is read or patched."""

    answer_tokens: int
    gap: str
    """What the continuation has before the answer, such as a newline."""
    source: "Marked | None" = None
    """The demonstrations and the dummy query, whose vector is patched in."""
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class PatchedOutcome(Outcome):
    """The outcome with the vector of the chosen block, and how that of every block did."""

    block: int
    correct_by_block: Sequence[bool]


@dataclass(frozen=True)
class TaskVector(Experiment):
    """An experiment whose queries stand alone, while its demonstrations make the vector."""

    _seeded: dict[int, tuple[Trial, list[Trial]]] = field(default_factory=dict, init=False)
    _chosen: dict[int, tuple[Any, int]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if type(self.k) is int and self.k > (most := len(self.dataset.pool) - 2):
            raise IclError(
                f"A task vector needs a dummy query and a row to choose its block on, besides "
                f"k = {self.k} rows of {self.dataset.name}. Set --num_fewshot to {most} or less."
            )
        super().__post_init__()

    def trial(self, query: Example, seed: int) -> Trial:
        """Asks for the query with each block's vector. The best on the held-out rows counts."""
        dummy, held_out = self._source_and_held_out(seed)
        trial = self._patched(query, dummy)
        shared = [request for row in held_out for request in row.requests]
        return replace(trial, judge=partial(self._judge, trial, held_out), shared=shared)

    def redraws(self, count: int) -> bool:
        return any(self._has_repeats(self._seed_of_demos(seed)) for seed in self.seeds)

    @cached_property
    def _alone(self) -> Experiment:
        """The same experiment with no demonstrations."""
        parts = {f.name: getattr(self, f.name) for f in fields(Experiment) if f.init}
        return replace(Experiment(**parts), k=0)

    def _source_and_held_out(self, seed: int) -> tuple[Trial, list[Trial]]:
        if seed not in self._seeded:
            of_demos = self._seed_of_demos(seed)
            source, left_out = self, "its repeated inputs and its queries"
            if self._has_repeats(of_demos):
                source = self.without(left_out, self.queries, distinct=True)
            row, *others = spare = source._spare_rows(of_demos)
            if source is not self:
                source = replace(source, corpus=corpus_without(source.corpus, spare))
            dummy = Experiment.trial(source, row, seed)
            dummy = replace(dummy, prompt=replace(dummy.prompt, requests=self._marked(dummy, None)))
            self._seeded[seed] = dummy, [self._patched(other, dummy) for other in others]
        return self._seeded[seed]

    def _has_repeats(self, seed: int) -> bool:
        """Whether the rows behind a vector repeat a query or each other. It serves all queries."""
        if self.dataset.allows_repeats:
            return False
        spare = self._spare_rows(seed)
        selected, demos = self.draw(spare[0], seed)
        rows = Pool([*selected, *spare])
        in_demos = Pool(demos).repeats_of([*spare, *self.queries])
        return bool(in_demos) or len(rows.without(self.queries).distinct()) < len(rows)

    def _spare_rows(self, seed: int) -> list[Example]:
        """The dummy and the held-out rows: the first in the seed's order that are not shown."""
        pool = self.pool
        # Choosing the block should cost about half as much as the evaluation set, at most.
        count = 1 + min(max(len(self.queries) // 2, _FEWEST_HELD_OUT), _MOST_HELD_OUT)
        shown = set(self.selector.select(pool, pool[0], self.k, seed))
        places = at_random(pool, pool[0], self.k + count, seed)
        return [pool[place] for place in places if place not in shown][:count]

    def _patched(self, query: Example, dummy: Trial) -> Trial:
        """The query alone. Its `k_used` is the number of demonstrations behind the vector."""
        alone = self._alone.trial(query, dummy.seed)
        requests = self._marked(alone, dummy.requests[0])
        prompt = replace(alone.prompt, requests=requests, k_used=dummy.prompt.k_used)
        return replace(dummy, query=alone.query, prompt=prompt)

    def _marked(self, trial: Trial, source: Any) -> list[Request]:
        """Finds where each answer starts.

        A space before it belongs to it, even as a token of its own, as before a digit. So does the
        newline before a free answer, which the model has to predict, but not that before an option.
        """
        encode = partial(self.format.layout.tokenizer.encode, special=True)
        marked: list[Request] = []
        for request, block in zip(trial.prompt.requests, trial.prompt.query, strict=True):
            opening = " " if trial.query.options else " " + block.joint
            gap = request.continuation.removesuffix(block.back).rstrip(opening)
            whole, before = (encode(request.context + end) for end in (request.continuation, gap))
            count = len(whole) - len(os.path.commonprefix([whole, before]))  # noqa: RUF071
            parts = {f.name: getattr(request, f.name) for f in fields(Request)}
            marked.append(
                Marked(**parts, answer_tokens=count, gap=gap, source=source, seed=trial.seed)
            )
        return marked

    def _judge(self, trial: Trial, held_out: Sequence[Trial], replies: Replies) -> Outcome:
        witness = replies[held_out[0].requests[0]]  # another object after each run of a model
        if self._chosen.get(trial.seed, [None])[0] is not witness:
            by_block = list(zip(*(self._by_block(row, replies) for row in held_out), strict=True))
            merits = [(sum(o.correct for o in row), -sum(map(log_loss, row))) for row in by_block]
            self._chosen[trial.seed] = witness, merits.index(max(merits))
        block, outcomes = self._chosen[trial.seed][1], self._by_block(trial, replies)
        correct = [outcome.correct for outcome in outcomes]
        return PatchedOutcome(**vars(outcomes[block]), block=block, correct_by_block=correct)

    def _by_block(self, trial: Trial, replies: Replies) -> list[Outcome]:
        blocks = zip(*(replies[request] for request in trial.requests), strict=True)
        judge = partial(self.method.judge, trial.query, trial.prompt, self.settings.score)
        return [judge(dict(zip(trial.requests, block, strict=True))) for block in blocks]


class Accuracy(NamedTuple):
    value: Interval
    marks: Caveats


class Vector(NamedTuple):
    """The task vector of one variant's demonstrations, as `report.json` has it."""

    variant: str
    label: str
    by_block: Sequence[float]
    blocks: Sequence[int]
    chosen: Accuracy
    full_prompt: Accuracy | None
    minus_no_demos: Interval | None
    minus_full_prompt: Interval | None
    minus_gold_vector: Interval | None


class OnDataset(NamedTuple):
    dataset: str
    examples: int
    chance: float | None
    no_demos: Accuracy | None
    vectors: Sequence[Vector]


@section("task_vectors", task_vectors=("model", "k", "dataset", "variant", "block", "estimate"))
def task_vectors_section(runs: Runs) -> Section:
    studies = enumerate(_studies(runs), start=1)
    shown = Section.of("task_vectors", "", "", [_entry(f"task_vector_{n}", *s) for n, s in studies])
    return replace(shown, anchor="mechanisms", data={"mechanisms": shown.data})


def _studies(runs: Runs) -> Iterator[tuple[Series, int, list[OnDataset]]]:
    for series in (series for series in runs.series if series.key.method == "task_vector"):
        direct, alone = series.key._replace(method="direct"), dict[Subset, Run]()
        prompts = next((other.arms for other in runs.series if other.key == direct), {})
        if outgrown([*series.runs, *(run for of in prompts.values() for run in of.values())]):
            continue
        for other in (s for s in runs.series if s.key.zero_shot() == direct.zero_shot()):
            alone |= other.arms.get(Arm(NO_DEMOS, 0), {})
        for k in preferred_ks(series):
            arms, datasets = series.at(k, sorted(series.variants, key=lambda v: (v != GOLD, v))), []
            for subset in sorted({subset for by_subset in arms.values() for subset in by_subset}):
                patched = {arm: of[subset] for arm, of in arms.items() if subset in of}
                gold, zero_shot = patched.get(Arm(GOLD, k)), alone.get(subset)
                vectors = [
                    _vector(subset, run, zero_shot, prompts.get(arm, {}).get(subset), gold)
                    for arm, run in patched.items()
                ]
                chance = next(iter(patched.values())).record.chance.get("acc")
                level = _accuracy(zero_shot) if zero_shot else None
                datasets.append(OnDataset(subset.dataset, subset.examples, chance, level, vectors))
            yield series, k, datasets


def _vector(
    subset: Subset, run: Run, zero_shot: Run | None, prompt: Run | None, gold: Run | None
) -> Vector:
    scores, predictions = run.result.scores, run.result.predictions
    names = itertools.takewhile(scores.__contains__, map("acc_layer_{}".format, itertools.count()))
    chosen = predictions and predictions.arrays.get("block")
    blocks = [*map(int, chosen.values[:, 0])] if chosen else []
    differences = (
        Estimate.between(subset, run, other, "acc").interval if other and other is not run else None
        for other in (zero_shot, prompt, gold)
    )
    by_block, full = [scores[name] for name in names], _accuracy(prompt) if prompt else None
    return Vector(run.variant, run.label, by_block, blocks, _accuracy(run), full, *differences)


def _accuracy(run: Run) -> Accuracy:
    return Accuracy(Estimate.of(run, metric="acc").interval, caveats_of([run]))


def _entry(name: str, series: Series, k: int, datasets: Sequence[OnDataset]) -> Entry:
    about = series.about(k, without=["method", "metric"])
    rows = [
        about | {"dataset": of.dataset, "variant": vector.variant, "block": block, "estimate": acc}
        for of in datasets
        for vector in of.vectors
        for block, acc in enumerate(vector.by_block)
    ]
    title = f"{series.name}: {words.KINDS[series.key.kind]} (accuracy), task vectors, k = {k}"
    looks = looks_of({v.variant: f"Vector: {v.label}" for of in datasets for v in of.vectors})
    note = (
        f"{title}. A ring marks a block that a seed chose on rows of the pool. The vectors' lines "
        "are means over seeds, and have no intervals."
    )
    plots = [_plot(of, looks) for of in datasets]
    figure = Figure(name, "Accuracy with the task vector of each block", plots, note)
    scores, differences = _tables(datasets)
    numbers = Fold("The numbers", titled(title, *map(_by_block, datasets)))
    fold = Fold(title, [figure, *titled(title, scores, differences), numbers])
    return Entry(fold, about | {"datasets": datasets}, rows, [Fold(title, [f"{title}.\n", scores])])


def _tables(datasets: Sequence[OnDataset]) -> Iterator[Table]:
    scores, differences = [], []
    pairs = [(of, vector) for of in datasets for vector in of.vectors]
    for of, vector in pairs:
        dataset = Cell(of.dataset, words.counted(of.examples, "example"))
        levels = (of.no_demos, vector.chosen, vector.full_prompt)
        cells = (words.score_cell(*level) if level else words.number("") for level in levels)
        blocks = Cell(", ".join(map(str, vector.blocks)))
        scores.append([dataset, Cell(vector.label), blocks, *cells])
        gaps = (vector.minus_no_demos, vector.minus_full_prompt, vector.minus_gold_vector)
        name = Cell(vector.label, caveats=vector.chosen.marks)
        differences.append([dataset, name, *map(words.difference_cell, gaps)])
    headers = ("Dataset", "Vector from", "Blocks", "No demonstrations", "Vector", "Full prompt")
    note = (
        "Each seed chooses its block on rows of the pool. The full prompt holds the demonstrations "
        "that the row's vector was made from."
    )
    yield Table("Accuracy at the chosen block", headers, scores, [note])
    minus = ("Minus no demonstrations", "Minus full prompt", "Minus gold vector")
    yield Table("Differences in accuracy", ("Dataset", "Vector from", *minus), differences)


def _by_block(of: OnDataset) -> Table:
    by_block = enumerate(zip(*(vector.by_block for vector in of.vectors), strict=True))
    rows = [[Cell(str(block)), *map(words.points_cell, row)] for block, row in by_block]
    headers = ("Block", *(vector.label for vector in of.vectors))
    note = words.coverage({of.dataset: of.examples})
    return Table(f"Accuracy by block, {of.dataset}", headers, rows, [note])


def _plot(of: OnDataset, looks: Mapping[str, Look]) -> Plot:
    """Draws each vector between the two levels, with a line's caveats above its first point."""
    first, lines = of.vectors[0], []
    levels = {
        Look("No demonstrations", COLOURS[NO_DEMOS]): of.no_demos,
        Look("Full prompt, gold labels"): first.full_prompt if first.variant == GOLD else None,
    }
    for look, level in levels.items():
        if level:
            points = [Point(x, level.value) for x in range(len(first.by_block))]
            lines.append(Line(look, points).with_caveats(level.marks, at=0))
    for v in of.vectors:
        points = [Point(x, Interval(acc), ringed=x in v.blocks) for x, acc in enumerate(v.by_block)]
        lines.append(Line(looks[v.variant], points).with_caveats(v.chosen.marks, at=0))
    title = f"{of.dataset} ({words.counted(of.examples, 'example')})"
    return Plot(title, "Block", words.AXIS_LABELS["acc"], lines, of.chance)
