"""A row of the runs table: a stored result, with its names, its examples and its settings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from icl_tasks.analysis.intervals import Metric
from icl_tasks.analysis.labels import SettingPairs, printable
from icl_tasks.analysis.names import dataset_names, under_intact_models, variant_names
from icl_tasks.analysis.one_class import ONE_CLASS_SHARE, answers_one_class, top_class_share
from icl_tasks.analysis.pairing import ScoreTable, score_of
from icl_tasks.data.example import Kind
from icl_tasks.errors import IclError
from icl_tasks.protocol.method import method_of
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.results.comparable import K_USED_TOLERANCE, WINDOW, settings_of, shown
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult, check_metric

SEEDS, VARY = "icl_seeds", "icl_vary"


class Subset(NamedTuple):
    """Some examples of a dataset. Results are paired only within one."""

    dataset: str
    examples: int
    hashes: tuple[str, ...]
    corpus_or_template: str = ""
    """The hash of a corpus or of a user's template, which only some variants read."""


@dataclass(frozen=True, eq=False)
class Run:
    """One model's result on one task."""

    result: TaskResult
    model: str
    variant: str
    """Empty for a task that has no variant."""
    definition: Variant
    """The variant's label, summary and baseline."""
    metric: Metric
    """The share that its figures and effects are in. Empty if it has none."""
    subset: Subset
    settings: SettingPairs
    """The settings that must be equal between models."""
    model_settings: SettingPairs
    """The settings that may differ between models, but not between one model's variants."""
    whole: "Run | None" = None
    """The result that this one has grown into, if it is only a part."""

    @property
    def record(self) -> Record:
        return self.result.record

    @property
    def label(self) -> str:
        """Its variant's name in figures and tables."""
        return self.definition.label or self.variant

    @property
    def kind(self) -> Kind:
        if self.record.protocol == "worked":
            return "worked"
        if self.record.free_answers:
            return "free_answer"
        has_classes = self.record.classes or "macro_f1" in self.result.scores
        return "classification" if has_classes else "multiple_choice"

    @property
    def row_axis(self) -> str:
        """What the rows of its predictions are: mostly `seed`."""
        predictions = self.result.predictions
        return (predictions.axes if predictions else method_of(self.record.method).axes)[0]

    @property
    def uses_demos(self) -> bool:
        """Whether k and the seeds matter to it. Of an unknown variant, only the result tells."""
        known = VARIANTS.get(self.record.variant or "")
        return self.result.k > 0 or (known.uses_demos if known else len(self.record.icl_seeds) > 1)

    @property
    def lost_demos(self) -> bool:
        """Whether the window dropped demonstrations. A task with no variant may show none."""
        used = self.result.scores.get("k_used", self.result.k)
        return used < self.result.k - K_USED_TOLERANCE and bool(self.variant or used)

    @property
    def chance(self) -> float | None:
        return self.record.chance.get(self.metric)

    @cached_property
    def top_class_share(self) -> float | None:
        """The share of a seed's most frequent prediction, averaged over seeds."""
        if self.kind != "classification" or (predictions := self.result.predictions) is None:
            return None
        return top_class_share(predictions.predicted, self.record.classes)

    @cached_property
    def answers_one_class(self) -> bool:
        predictions, share = self.result.predictions, self.top_class_share or 0
        if share < ONE_CLASS_SHARE or predictions is None:
            return False
        return answers_one_class(predictions, self.record.classes)

    def score(self, metric: Metric | None = None) -> ScoreTable:
        """Gives its score in its own metric, which is computed once, or in another."""
        return self._score if metric in (None, self.metric) else score_of(self.result, metric)

    @cached_property
    def _score(self) -> ScoreTable:
        return score_of(self.result, self.metric)


BySubset = Mapping[Subset, Run]
"""One variant's runs at one k."""


def runs_of(results: Iterable[TaskResult], metric: Metric | None = None) -> list[Run]:
    """Names and sorts the results. Those that have `metric` are scored by it."""
    results = _with_true_headlines(under_intact_models(list(results)))
    check_metric(metric, results)
    having = [result for result in results if metric and metric in result.metrics]
    if having and not any(_is_ranked_by(metric, result) for result in having):
        raise IclError(
            f"Effects and rankings need a share that is a mean over examples, and {metric} is "
            "not known as one. Leave it out: the report's task_metrics has every metric."
        )
    named = zip(results, dataset_names(results), variant_names(results), strict=True)
    runs = (_run(result, dataset, *variant, metric) for result, dataset, variant in named)
    return list(_repeats_numbered(sorted(runs, key=_order)))


def parts_of(runs: Iterable[Run]) -> Iterator[Run]:
    """Gives the smaller results that commands asked for, of those that have grown since."""
    for run in runs:
        for part in run.result.parts:
            drawn = {SEEDS: part.record.icl_seeds, "formats": part.record.formats}
            named = replace(part, model=run.model, model_identity=run.result.model_identity)
            named = replace(named, record=run.record.model_copy(update=drawn))
            alike = _run(named, run.subset.dataset, run.variant, run.definition, run.metric)
            yield replace(alike, whole=run)


def outgrown(runs: Iterable[Run]) -> bool:
    """Says whether runs only repeat, on fewer seeds, what their whole results show together."""
    sizes = {(r.record.icl_seeds, (r.whole or r).record.icl_seeds) for r in runs if r.uses_demos}
    return len(sizes) == 1 and all(seeds != of_whole for seeds, of_whole in sizes)


def _with_true_headlines(results: Sequence[TaskResult]) -> list[TaskResult]:
    """Takes a task's headline from all its results, if one of them shows that it is no share."""
    unfit = (r for r in results if r.record.headline and not r.default_metric)
    tasks = {result.record.evaluation_sha256 for result in unfit}
    return [
        r.with_record(headline=None) if r.record.evaluation_sha256 in tasks else r for r in results
    ]


def _is_ranked_by(metric: Metric | None, result: TaskResult) -> bool:
    if metric is None or metric in result.record.corpus_metrics:
        return False
    return metric in result.metrics and result.is_share(metric)


def _run(result: TaskResult, dataset: str, variant: str, row: Variant, wish: Metric | None) -> Run:
    record = result.record
    chosen, predictions = record.samples_sha256, result.predictions
    if not chosen and predictions and predictions.examples[-1] != result.example_count - 1:
        chosen = digest(list(predictions.examples))
    hashes = (record.pool_sha256, record.evaluation_sha256, chosen)
    corpus_or_template = record.corpus_sha256 or record.template_sha256
    subset = Subset(dataset, result.example_count, hashes, corpus_or_template)
    metric = (wish if _is_ranked_by(wish, result) else result.default_metric) or ""
    shared = settings_of(result) | {
        "icl_encoder": PurePath(getattr(record, "icl_encoder", "")).name or None,
        "encoder_sha256": record.encoder_sha256 or None,
        SEEDS: record.icl_seeds or None,
    }
    of_model = {
        WINDOW: record.icl_max_length,
        "adds_special_tokens": record.adds_special_tokens,
        "chat_template_sha256": record.chat_template_sha256,
        "tokenizer": PurePath(record.tokenizer or "").name or None,
    }
    settings = _as_text(shared), _as_text(of_model)
    return Run(result, printable(result.model), variant, row, metric, subset, *settings)


def _as_text(settings: Mapping[str, Any]) -> SettingPairs:
    pairs = (pair for pair in sorted(settings.items()) if pair[1] is not None)
    return tuple((printable(key), printable(shown(key, value))) for key, value in pairs)


def _order(run: Run) -> tuple[Any, ...]:
    result = run.result
    what = (run.model, result.task, result.k, run.subset, run.settings, run.model_settings)
    ranks = result.superseded, result.predictions is None
    return *what, run.variant, *ranks, sorted(result.scores.items())


def _repeats_numbered(runs: Iterable[Run]) -> Iterator[Run]:
    """Numbers the results that nothing else tells apart, such as a renamed task's."""
    seen: Counter[object] = Counter()
    for run in runs:
        task = (run.variant, run.record.setting, run.record.method, run.result.k)
        seen[what := (run.model, task, run.subset, run.settings, run.model_settings)] += 1
        repeat = (("repeat", str(seen[what])),)
        yield replace(run, model_settings=run.model_settings + repeat) if seen[what] > 1 else run
