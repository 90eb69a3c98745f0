"""Prepares each stored result for a report: its examples, its settings and its intervals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from icl_tasks.analysis.effects import average
from icl_tasks.analysis.intervals import Interval, Metric
from icl_tasks.analysis.one_class import ONE_CLASS_SHARE, answers_one_class, top_class_share
from icl_tasks.analysis.pairing import ScoreTable, score_of
from icl_tasks.data.example import Kind
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.report.ablated import with_ablation_as_setting
from icl_tasks.report.names import printable
from icl_tasks.report.own_names import dataset_names, variant_rows
from icl_tasks.results.comparable import WINDOW, settings_of, shown
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

SettingPairs = tuple[tuple[str, str], ...]
"""Settings as sorted pairs of a key and its value as text."""

SEEDS, VARY, FLIP = "icl_seeds", "icl_vary", "icl_flip_at"

_LONGEST_VALUE = 48
_MOST_REPLIES = 5


@dataclass(frozen=True, order=True)
class Subset:
    """Some examples of a dataset. Results are paired only within one."""

    dataset: str
    examples: int
    hashes: tuple[str, ...]
    corpus_or_template: str = ""
    """The hash of a corpus or of a user's template, which only some variants read."""


@dataclass(frozen=True, eq=False)
class Run:
    """One model's result on one task, with all that a report asks of it worked out once."""

    result: TaskResult
    record: Record
    model: str
    variant: str
    """The variant's name as text, which is empty for the tasks of Dai et al."""
    row: Variant
    """The variant's label, summary and baseline."""
    metric: Metric
    """The metric of its figures and effects."""
    subset: Subset
    settings: SettingPairs
    """The settings that must be equal between models."""
    model_settings: SettingPairs
    """The settings that may differ between models, but not between one model's variants."""

    @property
    def kind(self) -> Kind:
        if self.record.free_answers:
            return "free_answer"
        has_classes = self.record.classes or "macro_f1" in self.result.scores
        return "classification" if has_classes else "multiple_choice"

    @property
    def is_curve(self) -> bool:
        return self.record.method == "curve"

    @property
    def uses_demos(self) -> bool:
        """Whether k and the seeds matter to it. Of an unknown variant, only the result tells."""
        known = VARIANTS.get(self.record.variant or "")
        return self.result.k > 0 or (known.uses_demos if known else len(self.record.icl_seeds) > 1)

    @property
    def chance(self) -> float | None:
        return self.record.chance.get(self.metric)

    @cached_property
    def score(self) -> ScoreTable:
        return self.score_in(self.metric)

    @cached_property
    def intervals(self) -> Mapping[str, Interval]:
        metrics: list[Metric] = ["acc", "macro_f1"] if "macro_f1" in self.result.scores else ["acc"]
        return {m: average([self.score if m == self.metric else self.score_in(m)]) for m in metrics}

    @cached_property
    def top_class_share(self) -> float | None:
        """The share of a seed's most frequent prediction, averaged over seeds."""
        if self.kind != "classification" or (found := self.result.predictions) is None:
            return None
        return top_class_share(found.predicted, self.record.classes)

    @cached_property
    def answers_one_class(self) -> bool:
        found, share = self.result.predictions, self.top_class_share or 0
        if share < ONE_CLASS_SHARE or found is None:
            return False
        return answers_one_class(found, self.record.classes)

    @cached_property
    def off_label_replies(self) -> tuple[tuple[str, int], ...]:
        """The commonest written replies that are none of the options, each with its count."""
        found = self.result.predictions
        options = found and (found.option_counts or self.record.classes)
        if not (found and found.written and options):
            return ()
        replies = np.array(found.written, object)[found.predicted == options]
        return tuple(Counter(map(printable, sorted(replies))).most_common(_MOST_REPLIES))

    def score_in(self, metric: Metric) -> ScoreTable:
        return score_of(self.result, metric)


def runs_of(results: Iterable[TaskResult], metric: Metric = "macro_f1") -> list[Run]:
    """Prepares and sorts the results. `metric` scores classification, and accuracy the rest."""
    results = with_ablation_as_setting(list(results))
    named = zip(results, dataset_names(results), variant_rows(results), strict=True)
    runs = (_run(result, dataset, *variant, metric) for result, dataset, variant in named)
    return list(_repeats_numbered(sorted(runs, key=_order)))


def exact_settings(settings: SettingPairs) -> dict[str, str]:
    """Gives settings as data files hold them: a long value is its start and a hash."""
    return {
        key: text if len(text) <= _LONGEST_VALUE else f"{text[:24]}…#{digest(text)[:8]}"
        for key, text in settings
    }


def _run(result: TaskResult, dataset: str, variant: str, row: Variant, metric: Metric) -> Run:
    record = result.record
    chosen, found = record.samples_sha256, result.predictions
    if not chosen and found and found.examples[-1] != result.example_count - 1:
        chosen = digest(list(found.examples))
    hashes = (record.pool_sha256, record.evaluation_sha256, chosen)
    corpus_or_template = record.corpus_sha256 or record.template_sha256
    subset = Subset(dataset, result.example_count, hashes, corpus_or_template)
    own = {
        WINDOW: record.icl_max_length,
        "adds_special_tokens": record.adds_special_tokens,
        "chat_template_sha256": record.chat_template_sha256,
        "tokenizer": PurePath(record.tokenizer or "").name or None,
    }
    if record.free_answers or "macro_f1" not in result.scores:
        metric = "acc"
    encoder = {
        "icl_encoder": PurePath(getattr(record, "icl_encoder", "")).name or None,
        "encoder_sha256": record.encoder_sha256 or None,
    }
    seeds = {SEEDS: record.icl_seeds or None}  # a curve has none
    settings = _as_text(settings_of(result) | encoder | seeds), _as_text(own)
    return Run(result, record, printable(result.model), variant, row, metric, subset, *settings)


def _as_text(settings: Mapping[str, Any]) -> SettingPairs:
    return tuple(
        (printable(key), printable(shown(key, value)))
        for key, value in sorted(settings.items())
        if value is not None
    )


def _order(run: Run) -> tuple[Any, ...]:
    result = run.result
    what = (run.model, result.task, result.k, run.subset, run.settings, run.model_settings)
    return *what, run.variant, result.predictions is None, sorted(result.scores.items())


def _repeats_numbered(runs: Iterable[Run]) -> Iterator[Run]:
    """Numbers the results that nothing else tells apart, such as a renamed task's."""
    seen: Counter[object] = Counter()
    for run in runs:
        task = (run.variant, run.record.setting, run.record.method, run.result.k)
        seen[what := (run.model, task, run.subset, run.settings, run.model_settings)] += 1
        repeat = (("repeat", str(seen[what])),) if seen[what] > 1 else ()
        yield replace(run, model_settings=run.model_settings + repeat)
