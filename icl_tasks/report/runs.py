"""Prepares each stored result for a report: its examples, its settings and its intervals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from icl_tasks.analysis.effects import CHANCE, ScoreTable, average
from icl_tasks.analysis.intervals import Interval, Metric, score_table
from icl_tasks.analysis.one_class import ONE_CLASS_SHARE, answers_one_class, in_top_class
from icl_tasks.data.example import Kind
from icl_tasks.protocol.variants import VARIANTS, Variant
from icl_tasks.report.names import printable
from icl_tasks.results.comparable import WINDOW, settings_of, shown
from icl_tasks.results.record import Record
from icl_tasks.results.redaction import digest
from icl_tasks.results.result import TaskResult

SettingPairs = tuple[tuple[str, str], ...]
"""Settings as sorted pairs of a key and its value as text."""

METRIC: Mapping[Kind, Metric] = {"classification": "macro_f1", "multiple_choice": "acc"}
SEEDS = "icl_seeds"

_LONGEST_VALUE = 48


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
    subset: Subset
    settings: SettingPairs
    """The settings that must be equal between models."""
    model_settings: SettingPairs
    """The settings that may differ between models, but not between one model's variants."""

    @property
    def kind(self) -> Kind:
        return "classification" if "macro_f1" in self.result.scores else "multiple_choice"

    @cached_property
    def variant(self) -> str:
        """The variant's name as text, which is empty for the tasks of Dai et al."""
        name = printable(self.record.variant or "")
        return f"{name} (a variant)" if name == CHANCE else name

    @property
    def uses_demos(self) -> bool:
        """Whether k and the seeds matter to it. Of an unknown variant, only the result tells."""
        known = VARIANTS.get(self.variant)
        return self.result.k > 0 or (known.uses_demos if known else len(self.record.icl_seeds) > 1)

    @property
    def chance(self) -> float | None:
        return self.record.chance.get(METRIC[self.kind])

    @cached_property
    def score(self) -> ScoreTable:
        """The score in the headline metric of its kind of dataset."""
        return self._score(METRIC[self.kind])

    @cached_property
    def intervals(self) -> Mapping[str, Interval]:
        scores = {METRIC[self.kind]: self.score}
        scores["acc"] = scores.get("acc") or self._score("acc")
        return {metric: average([score]) for metric, score in scores.items()}

    @cached_property
    def top_class_share(self) -> float | None:
        """The share of a seed's most frequent prediction, averaged over seeds."""
        if self.kind != "classification" or (found := self.result.predictions) is None:
            return None
        return float(in_top_class(found.predicted).mean())

    @cached_property
    def answers_one_class(self) -> bool:
        found, share = self.result.predictions, self.top_class_share or 0
        return share >= ONE_CLASS_SHARE and found is not None and answers_one_class(found)

    def _score(self, metric: Metric) -> ScoreTable:
        stated = self.result.scores[metric]
        if self.result.predictions is None:
            return ScoreTable(stated)
        return ScoreTable(stated, score_table(self.result.predictions, metric))


def runs_of(results: Iterable[TaskResult]) -> list[Run]:
    """Prepares the results, in an order that depends on neither times nor paths."""
    runs = sorted(map(_run, results), key=_order)
    return list(_repeats_numbered(_own_datasets_named(runs)))


def variant_row(name: str) -> Variant:
    """Looks a variant up. One that only the results name gets the defaults of a new row."""
    return VARIANTS.get(name) or Variant("A variant that is not installed here")


def settings_text(settings: SettingPairs) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings)


def _run(result: TaskResult) -> Run:
    record = result.record
    chosen, found = record.samples_sha256, result.predictions
    if not chosen and found and found.examples[-1] != result.example_count - 1:
        chosen = digest(list(found.examples))
    hashes = (record.pool_sha256, record.evaluation_sha256, chosen)
    corpus_or_template = record.corpus_sha256 or record.template_sha256
    subset = Subset(printable(record.dataset), result.example_count, hashes, corpus_or_template)
    own = {
        WINDOW: record.icl_max_length,
        "adds_special_tokens": record.adds_special_tokens,
        "chat_template_sha256": record.chat_template_sha256,
        "tokenizer": PurePath(record.tokenizer or "").name or None,
    }
    name = printable(result.model)
    return Run(result, record, name, subset, _as_text(settings_of(result)), _as_text(own))


def _as_text(settings: Mapping[str, Any]) -> SettingPairs:
    def brief(text: str) -> str:
        return text if len(text) <= _LONGEST_VALUE else f"{text[:24]}…#{digest(text)[:8]}"

    return tuple(
        (printable(key), brief(printable(shown(key, value))))
        for key, value in sorted(settings.items())
        if value is not None
    )


def _order(run: Run) -> tuple[Any, ...]:
    result = run.result
    what = (run.model, result.task, result.k, run.subset, run.settings, run.model_settings)
    return *what, result.predictions is None, sorted(result.scores.items())


def _own_datasets_named(runs: list[Run]) -> Iterator[Run]:
    """Tells users' files apart by a hash, if there are several: all are called `custom`."""
    files = {run.subset.hashes[:2] for run in runs if run.subset.dataset == "custom"}
    for run in runs:
        if len(files) > 1 and run.subset.dataset == "custom":
            name = f"custom#{digest(run.subset.hashes[:2])[:6]}"
            run = replace(run, subset=replace(run.subset, dataset=name))
        yield run


def _repeats_numbered(runs: Iterable[Run]) -> Iterator[Run]:
    """Numbers the results that nothing else tells apart, such as a renamed task's."""
    seen: Counter[object] = Counter()
    for run in runs:
        task = (run.record.variant, run.record.setting, run.record.method, run.result.k)
        seen[what := (run.model, task, run.subset, run.settings, run.model_settings)] += 1
        repeat = (("repeat", str(seen[what])),) if seen[what] > 1 else ()
        yield replace(run, model_settings=run.model_settings + repeat)
