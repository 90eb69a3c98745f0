"""Hendel et al.'s task vector: a block's output after the demonstrations and a dummy query.

It replaces that block's output for the real query.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.vector_report import COLUMNS, vector_section
from icl_tasks.experiments.vectors import Source, VectorExperiment, VectorMethod, spare_rows
from icl_tasks.protocol.experiment import Experiment, Trial, corpus_without
from icl_tasks.protocol.pool import Pool
from icl_tasks.report.document import Section, section

if TYPE_CHECKING:
    from icl_tasks.harness.setup import Setup


class TaskVectorMethod(VectorMethod):
    summary = "The direct method, with the demonstrations' task vector in their place"
    task_name = "icl_task_vector_{dataset}"

    def experiment(self, setup: "Setup") -> Experiment:
        return setup.build(TaskVector)

    def shown(self, trial: Trial, sections: dict[str, str]) -> dict[str, str]:
        source = cast(Any, trial.requests[0]).source
        heading = "Demonstrations and dummy query, whose last token gives the vector"
        return {heading: source.context + source.continuation} | sections


@dataclass(frozen=True)
class TaskVector(VectorExperiment):
    """The dummy and the held-out rows are the first in the seed's order that are not shown."""

    def source(self, seed: int) -> Source:
        of_demos, rows = self._seed_of_demos(seed), self
        if self._has_repeats(of_demos):
            rows = self.without("its repeated inputs and its queries", self.queries, distinct=True)
        row, *held_out = spare = spare_rows(rows, of_demos, 1 + self.held_out_count)
        if rows is not self:
            rows = replace(rows, corpus=corpus_without(rows.corpus, spare))
        dummy = Experiment.trial(rows, row, seed)
        return Source(dummy, self.marked(dummy, None)[0], held_out)

    def redraws(self, count: int) -> bool:
        return any(self._has_repeats(self._seed_of_demos(seed)) for seed in self.seeds)

    def _has_repeats(self, seed: int) -> bool:
        """Whether the rows behind a vector repeat a query or each other. It serves all queries."""
        if self.dataset.allows_repeats:
            return False
        spare = spare_rows(self, seed, 1 + self.held_out_count)
        selected, demos = self.draw(spare[0], seed)
        rows = Pool([*selected, *spare])
        in_demos = Pool(demos).repeats_of([*spare, *self.queries])
        return bool(in_demos) or len(rows.without(self.queries).distinct()) < len(rows)


@section("task_vectors", task_vectors=COLUMNS)
def task_vectors_section(runs: Runs) -> Section:
    return vector_section(runs, "task_vector")
