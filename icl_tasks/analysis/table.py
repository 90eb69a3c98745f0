"""The table of runs, from which every section of a report and every frame of `load` is made."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from icl_tasks.analysis.labels import ConditionLabels
from icl_tasks.analysis.lineages import Lineage, in_between, lineages_of
from icl_tasks.analysis.runs import Run, outgrown, parts_of
from icl_tasks.analysis.series import Series, condition_labels, series_of
from icl_tasks.errors import IclError, did_you_mean
from icl_tasks.protocol.method import method_of


class _Size(NamedTuple):
    examples: Hashable
    seeds: tuple[int, ...] | None
    """None for a run without demonstrations, which pairs with any seeds."""

    @classmethod
    def of(cls, run: Run) -> "_Size":
        subset = run.subset._replace(corpus_or_template="")
        return cls(subset, run.record.icl_seeds if run.uses_demos else None)

    def pairs_with(self, other: "_Size") -> bool:
        return self.examples == other.examples and len({self.seeds, other.seeds} - {None}) < 2


@dataclass(frozen=True, eq=False)
class Runs:
    """A row for each stored result, and the ways in which sections group the rows."""

    rows: Sequence[Run]
    folders: Sequence[Path] = ()
    """Where a family looks for files of its own."""
    reference: str | None = None
    """`--reference`."""
    is_filtered: bool = False
    """Whether some models were chosen, so that others' files are not wanted either."""
    thins_histories: bool = False
    """Whether `shown` leaves the middle of a long history out."""

    @cached_property
    def current(self) -> list[Run]:
        """The runs that may enter a mean, with the parts that pair where their whole does not."""
        runs = [run for run in self.rows if not run.result.superseded]
        parts = list(parts_of(runs))
        sizes = {(_Size.of(run), _Size.of(run.whole or run)) for run in runs + parts}
        needed = {
            (size, whole)
            for (size, whole), (other, others_whole) in itertools.product(sizes, sizes)
            if size.pairs_with(other) and not whole.pairs_with(others_whole)
        }
        return runs + [p for p in parts if (_Size.of(p), _Size.of(p.whole or p)) in needed]

    @cached_property
    def series(self) -> list[Series]:
        """The series of every method whose rows are seeds."""
        return series_of([run for run in self.current if run.row_axis == "seed"])

    @cached_property
    def ranked(self) -> list[Series]:
        """The series that effects, histories and the leaderboard are about."""
        return [s for s in self.series if s.key.metric and method_of(s.key.method).ranked]

    @cached_property
    def shown(self) -> list[Series]:
        """The ranked series that figures and comparisons set side by side."""
        hidden = in_between(self.lineages) if self.thins_histories else set()
        hidden -= {series.key.model for series in self.references}
        return [series for series in self.ranked if series.key.model not in hidden]

    @cached_property
    def labels(self) -> ConditionLabels:
        return condition_labels(self.current)

    @cached_property
    def lineages(self) -> list[Lineage]:
        models = {run.model for run in self.current}  # a superseded result still dates its model
        return lineages_of([run for run in self.rows if run.model in models])

    @cached_property
    def references(self) -> list[Series]:
        """The series that `--reference` names, by their own name or else by their model's."""
        named = [s for s in self.ranked if s.name == self.reference and not outgrown(s.runs)]
        named = named or [series for series in self.ranked if series.key.model == self.reference]
        if self.reference is not None and not named:
            names = list(dict.fromkeys(series.name for series in self.ranked))
            raise IclError(
                f"--reference names {self.reference!r}, but no model is called that. "
                f"{did_you_mean(self.reference, names)} The models are {names}."
            )
        return named
