"""Todd et al.'s function vector: the mean outputs of the heads that best restore a task.

A head's indirect effect is the rise in the answer's probability when its mean output is patched
into a prompt with permuted answers. The vector is added to a block's output for the real query.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.random import RandomState

from icl_tasks.analysis.contrasts import GOLD
from icl_tasks.analysis.intervals import Interval, interval
from icl_tasks.analysis.runs import Run
from icl_tasks.analysis.series import Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.errors import IclError
from icl_tasks.experiments.induction import Head, Scores, heat_map, ranked_heads, reported_heads
from icl_tasks.experiments.vector_report import COLUMNS, vector_section
from icl_tasks.experiments.vectors import (
    Marked,
    Source,
    VectorExperiment,
    VectorMethod,
    VectorSettings,
    spare_rows,
)
from icl_tasks.protocol.experiment import PAPER_SEEDS, Experiment, Trial
from icl_tasks.protocol.layout import candidates
from icl_tasks.protocol.method import require_kind
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.variants import same_label
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section, titled
from icl_tasks.report.figure import Figure, HeatMap, Plot

if TYPE_CHECKING:
    from icl_tasks.harness.setup import Setup

METHOD, EFFECTS = "function_vector", "indirect_effects"
CLEAN, PERMUTED, TOP_HEADS = 100, 25, 10

_PAPER_K = 10
_STREAM = 2  # beside a seed, it gives numbers that are unrelated to those of the demonstrations


@dataclass(frozen=True, eq=False)
class HeadPrompts:
    """The prompts that find a function vector's heads. The reply to a permuted one is `Scores`."""

    clean: list[Marked] = field(default_factory=list)
    permuted: list[Marked] = field(default_factory=list)

    def mean_of(self, replies: Mapping[Any, Scores]) -> list[list[float]]:
        """Each head's indirect effect."""
        return _mean(replies[prompt] for prompt in self.permuted)


class FunctionVectorMethod(VectorMethod):
    summary = "The direct method, with the task's function vector in the demonstrations' place"
    task_name = "icl_function_vector_{dataset}"

    def experiment(self, setup: "Setup") -> Experiment:
        return setup.build(FunctionVector)

    def shown(self, trial: Trial, sections: dict[str, str]) -> dict[str, str]:
        prompts = _prompts_of(trial)
        firsts = {
            f"The first of {CLEAN} prompts that give each head's mean output": prompts.clean[0],
            f"The first of {PERMUTED} with permuted answers": prompts.permuted[0],
        }
        return {heading: r.context + r.continuation for heading, r in firsts.items()} | sections

    def of_seed(self, trial: Trial, replies: Replies) -> dict[str, Any]:
        effects = _prompts_of(trial).mean_of(replies)
        return {EFFECTS: [[float(f"{effect:.5g}") for effect in layer] for layer in effects]}


@dataclass(frozen=True)
class FunctionVector(VectorExperiment):
    """Each prompt is a draw of its own, from the pool's rows that do not choose the block."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k < 2:
            raise IclError(
                "A function vector's heads are found by permuting the demonstrations' answers. Set "
                "--num_fewshot to 2 or more."
            )

    def source(self, seed: int) -> Source:
        rng, pool = RandomState([self._seed_of_demos(seed), _STREAM]), self._distinct.pool
        # At least half of the spare rows stay, so that the prompts differ.
        count = min(self.held_out_count, (len(pool) - self.k) // 2)
        held_out = [pool[place] for place in rng.permutation(len(pool))[:count]]
        rows = self._distinct.without("the rows that choose its block", held_out)
        draws = rng.randint(2**31, size=CLEAN + PERMUTED).tolist()
        trials = [self._drawn_trial(rows, seed, d, n >= CLEAN) for n, d in enumerate(draws)]
        prompts = HeadPrompts()
        requests = [self._first_token(trial, prompts) for trial in trials]
        prompts.clean[:], prompts.permuted[:] = requests[:CLEAN], requests[CLEAN:]
        first = replace(trials[0].prompt, k_used=fmean(t.prompt.k_used for t in trials))
        return Source(replace(trials[0], prompt=first, shared=requests), prompts, held_out)

    @cached_property
    def _distinct(self) -> Experiment:
        """Draws from the rows that repeat neither each other nor a query, and renames no label."""
        queries = () if self.dataset.allows_repeats else self.queries
        left_out = "its repeated inputs and its queries"
        rows = self.without(left_out, queries, distinct=True).plain
        return replace(rows, variant=replace(self.variant, relabel=same_label))

    def _drawn_trial(self, rows: Experiment, seed: int, draw: int, permutes: bool) -> Trial:
        """The labels' names and the format are the seed's, as they are for the real queries."""
        relabel, of_demos = self.variant.relabel, self._seed_of_demos(seed)
        (row,) = spare_rows(rows, draw, 1)
        selected, demos = rows.draw(row, draw)
        selected, demos = self._ordered(selected, [relabel(d, of_demos) for d in demos], seed)
        if permutes:
            answers = [
                demos[i].answer for i in RandomState([draw, _STREAM]).permutation(len(demos))
            ]
            demos = [replace(d, answer=answer) for d, answer in zip(demos, answers, strict=True)]
        query = relabel(row, of_demos)
        prompt = self.format_for(query, seed).prompter(demos).prompt(query)
        judge = partial(self.method.judge, query, prompt, self.settings.score)
        return Trial(seed, selected, demos, query, prompt, judge)

    def _first_token(self, trial: Trial, source: HeadPrompts) -> Marked:
        """Asks for the right answer up to its first token that tells anything.

        That passes over a lone space before a digit, and any words that all options begin with.
        """
        requests, query = self.marked(trial, source), trial.query
        place = candidates(query).index(query.answer)
        right, encode = requests[place], partial(self.format.layout.tokenizer.encode, special=True)
        ends = [request.continuation for request in requests]
        if not query.options:
            ends = [ends[place], ends[place].removesuffix(trial.prompt.query[place].back)]
        shared = os.path.commonprefix([encode(right.context + end) for end in ends])  # noqa: RUF071
        count = max(len(shared) - (right.length - right.answer_tokens), 0) + 1
        return replace(right, answer_tokens_scored=min(count, right.answer_tokens))


def prompts_for_ablation(setup: "Setup") -> HeadPrompts:
    """Those of `icl_function_vector_*` on a task's dataset, at k = 10 and its first default seed.

    They are the same for every variant, method and format, so that all lose the same heads.
    """
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.inputs import dataset_for
    from icl_tasks.harness.setup import Flags

    task = TaskId(GOLD, setup.task.dataset, METHOD, data_name=setup.task.data_name)
    dataset = dataset_for(task, setup.settings)
    require_kind("Ablating function heads", task.scorer.kinds, dataset.name, dataset.kind, "task")
    if dataset.record.get("protocol"):
        raise IclError(
            f"{dataset.name} keeps its own prompts, so it has no function heads to ablate. Name "
            "the heads, or choose another task."
        )
    settings = VectorSettings.model_construct(max_input_tokens=setup.settings.max_input_tokens)
    flags = Flags(k=min(_PAPER_K, max(len(dataset.pool) // 2 - 1, 2)))
    plain = replace(setup, task=task, settings=settings, flags=flags, dataset=dataset, saved=None)
    return cast(HeadPrompts, cast(FunctionVector, plain.experiment).source(PAPER_SEEDS[0]).prompts)


def _prompts_of(trial: Trial) -> HeadPrompts:
    return cast(HeadPrompts, cast(Marked, trial.requests[0]).source)


def _mean(tables: Iterable[Scores]) -> list[list[float]]:
    return [list(map(fmean, zip(*rows, strict=True))) for rows in zip(*tables, strict=True)]


@section("function_vectors", function_vectors=COLUMNS)
def function_vectors_section(runs: Runs) -> Section:
    return vector_section(runs, METHOD)


_OF_HEAD = ("model", "k", "dataset", "variant", "layer", "head", "estimate", "low", "high")


@section(EFFECTS, indirect_effects=_OF_HEAD)
def heads_section(runs: Runs) -> Section:
    studies = [
        (series, k, measured)
        for series in runs.series
        if series.key.method == METHOD
        for k in preferred_ks(series)
        for of_variant in series.at(k, sorted(series.variants)).values()
        if (
            measured := [run for run in of_variant.values() if run.record.by_seed and not run.whole]
        )
    ]
    induction = reported_heads(runs) if studies else {}
    entries = [
        _entry(f"function_heads_{n}", series, k, measured, induction.get(series.key.model))
        for n, (series, k, measured) in enumerate(studies, start=1)
    ]
    return Section.of(EFFECTS, "", "", entries).within("mechanisms")


def _entry(
    name: str, series: Series, k: int, runs: Sequence[Run], induction: Scores | None
) -> Entry:
    about = series.about(k, without=["method", "metric"]) | {"variant": runs[0].variant}
    largest = {run.subset.dataset: run for run in sorted(runs, key=lambda run: run.subset)}
    tables = {d: [of[EFFECTS] for of in run.record.by_seed.values()] for d, run in largest.items()}
    by_dataset = {dataset: _mean(by_seed) for dataset, by_seed in tables.items()}
    effects = _mean(by_dataset.values())
    values: dict[Head, dict[str, Interval]] = defaultdict(dict)
    rows = []
    for layer, head in sorted(heads := ranked_heads(effects)):
        for dataset, by_seed in tables.items():
            value = interval(np.array([[table[layer][head] for table in by_seed]]))
            values[Head(layer, head)][dataset] = value
            cells = (dataset, runs[0].variant, layer, head, value.mean, value.low, value.high)
            rows.append(about | dict(zip(_OF_HEAD[2:], cells, strict=True)))
    title = (
        f"{series.name}: {words.KINDS[series.key.kind]}, function heads, {runs[0].label}, k = {k}"
    )
    best = 100 * max(map(max, filter(None, effects)))
    shown = HeatMap("Indirect effect (points)", [[100 * e for e in of] for of in effects], best)
    plots = [Plot("Function heads", "Head", "Layer", heat_map=shown)]
    plots += [heat_map("Induction heads", induction)] if induction else []
    note = f"{title}. Mean over seeds and {', '.join(tables)}. An effect below 0 is drawn as 0."
    figure = Figure(name, "Each head's indirect effect and induction score", plots, note, columns=2)
    top = _top_heads({head: values[head] for head in heads[:TOP_HEADS]}, effects, induction)
    data = about | {"mean": effects, "by_dataset": by_dataset}
    return Entry(Fold(title, [figure, *titled(title, top)]), data, rows)


def _top_heads(
    values: Mapping[Head, Mapping[str, Interval]], effects: Scores, induction: Scores | None
) -> Table:
    datasets = list(next(iter(values.values())))[: words.MOST_COLUMNS - 2]
    rows = [
        [
            Cell(str(head)),
            words.number(f"{induction[head.layer][head.number]:.3f}" if induction else ""),
            words.points_cell(effects[head.layer][head.number], "+"),
            *(words.difference_cell(by_dataset[dataset]) for dataset in datasets),
        ]
        for head, by_dataset in values.items()
    ]
    note = (
        "Points of probability that the right answer gains. Intervals are over seeds, and do not "
        "allow for these heads having been chosen as the best. Ablation ranks heads by a run of "
        "its own, and its results name them."
    )
    return Table(
        "Top indirect effects", ("Head", "Induction score", "Mean", *datasets), rows, [note]
    )
