"""A method: one way to put a dataset to a model, with all that other packages need to know of it.

The built-in ones are in `icl_tasks/experiments/`. Each overrides what differs from `Method`, which
scores the likelihood of each option under each seed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from numpy.random import RandomState

from icl_tasks.data.example import Dataset, Example, Kind, Wording
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import PAPER_K, Experiment, Trial
from icl_tasks.protocol.layout import Direction, Layout
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import LOG_LOSS, Measure, Outcome, Unanswered
from icl_tasks.protocol.scorers import Replies, most_likely
from icl_tasks.protocol.settings import Settings
from icl_tasks.protocol.variants import KINDS, VARIANTS, Variant

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

DEFAULT_METHOD = "direct"

MEAN, WITH_ERROR, WITH_SPREAD = ("",), ("", "_stderr"), ("", "_stderr", "_sd")
"""What follows a metric's name in the results, for the first fields of its `Estimate`."""


class Metric(NamedTuple):
    """A score, as the table that it is the mean of. Rows and columns both count as random."""

    table: Values
    statistics: tuple[str, ...] = MEAN
    higher_is_better: bool | None = None
    out_of: Values | None = None
    """If it is set, the score is the sum of `table` over the sum of this."""


class Method:
    """One row of `METHODS`."""

    # Its tasks.
    summary = ""
    """What `icl-eval list` says of it. Without one, it is no value of `--methods`."""
    footnote = ""
    """A line for the end of `icl-eval list`, where `{datasets}` are those that it has tasks on."""
    task_name = "icl_{variant}_{dataset}_{method}"
    tags: tuple[str, ...] = ("icl_all_{dataset}_{method}",)
    kinds: tuple[Kind, ...] = KINDS
    """Of the datasets that it applies to."""

    # Its prompts.
    settings: type[Settings] = Settings
    """A subclass adds the `icl_*` settings that only this method reads."""
    default_k = PAPER_K
    direction: Direction = "direct"
    wordings: tuple[Wording, Wording] = ("minimal", "manual")
    """The dataset's wording for a plain variant, and for a manual one."""
    calibrates = False
    """Whether `icl_calibration` applies."""

    # Its back end.
    needs = frozenset({"loglikelihood"})
    """Any of `loglikelihood`, `generate`, `patch` and `finetune`."""
    request_type = "loglikelihood"
    """The back end's method that answers its requests."""
    output_type = ""
    """What the harness's loggers take them for, if not for that."""
    unsupported = "The back end {back_end} cannot run this method. Use --model hf-icl."
    made_up_reply: Any = (-1.0, False)
    """A reply of the right form, for a dry run."""
    logs = False
    """Whether a back end can log it, beside the tasks of the same k even if it uses none."""
    judge = staticmethod(most_likely)
    """Makes a trial's outcome from the back end's replies."""

    # Its results.
    axes = ("seed", "example")
    """What a result's rows and columns are. A column is one of the harness's documents."""
    arrays: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The fields of its outcomes that a result keeps too, each with its further axes."""
    fixed_by_seed: tuple[str, ...] = ()
    """The values that are the same throughout a row of one run."""
    headline: str | None = "acc"
    """The share that its effects are measured in. Without one, its results are not ranked."""
    measures: Mapping[str, Measure] = {"log_loss": LOG_LOSS}
    """Its metrics besides accuracy and, for classification, macro-F1."""
    corpus_metrics: Mapping[str, bool] = {}
    """Its metrics that are no mean over examples, and whether higher is better."""
    ranked = False
    """Whether its results enter effects, figures and the leaderboard."""

    @property
    def writes(self) -> bool:
        return "generate" in self.needs

    @property
    def scores_input(self) -> bool:
        """Whether the label comes first, and the input is what is scored."""
        return self.direction == "channel"

    @property
    def over_seeds(self) -> bool:
        return self.axes[0] == "seed"

    def variants(self, spec: "DatasetSpec | None") -> list[str]:
        """The variants in its tasks' names, on a shipped dataset or else on a user's."""
        return [name for name, row in VARIANTS.items() if not spec or spec.kind in row.kinds]

    def variant(self, name: str) -> Variant:
        return VARIANTS[name]

    def kinds_for(self, variant: Variant) -> list[Kind]:
        """The kinds of dataset on which it has a meaning with this variant."""
        return [kind for kind in variant.kinds if kind in self.kinds]

    def in_study(self, task: "TaskId", metadata: Mapping[str, Any]) -> tuple["TaskId", Any]:
        """The task that a study runs for a variant, and the settings that it adds for it."""
        return task, {}

    def as_run(self, task: "TaskId", settings: Any) -> "TaskId":
        """The task with what its name leaves to a setting filled in."""
        return task

    def name_on(self, dataset: Dataset) -> str | None:
        """The method that runs in its place on a user's dataset, if any."""

    def check(self, task: "TaskId", settings: Any, flags: "Flags") -> None:
        """Refuses what is wrong whatever the data, so before any of it is loaded."""

    def check_kind(self, task: "TaskId", settings: Any, dataset: str, kind: Kind) -> None:
        """Refuses what has no meaning on this kind of dataset, beyond what `kinds` says."""

    def why_never(self, task: "TaskId") -> str:
        """Why a variant has a meaning with it on no kind of dataset."""
        return f"The method {task.method} is for no kind of dataset that {task.variant} is for."

    def query_places(self, dataset: Dataset) -> Sequence[int] | None:
        """Each document's place in the evaluation set, or None if documents are not from there.

        The order is shuffled and fixed, so that its head is a fair sample. A balanced dataset's
        own order is such already, and keeps the classes of its head even.
        """
        if dataset.record.get("balanced"):
            return range(len(dataset.evaluation))
        return list(RandomState(0).permutation(len(dataset.evaluation)).tolist())

    def experiment(self, setup: "Setup") -> Experiment:
        """Gives the object that makes the task's trials."""
        return setup.build(Experiment)

    def run(self, setup: "Setup", examples: Sequence[int]) -> Any:
        """What the back end needs to know of the whole task. Every request carries it."""

    def row_text(self, row: Example, layout: Layout) -> str:
        """A pool row alone, with its right answer."""
        return layout.demonstration(row, first=True).text

    def shown(self, trial: Trial, sections: dict[str, str]) -> dict[str, str]:
        """What `icl-eval show` prints under each heading, given the usual sections."""
        return sections

    def record(self, settings: Any, fields: dict[str, Any]) -> dict[str, Any]:
        """The record of its name and settings, given the usual fields."""
        return fields

    def rows(self, k: int, seeds: Sequence[int]) -> Sequence[int]:
        """What each row of a result is called."""
        return seeds

    def separable(self, record: Mapping[str, Any]) -> bool:
        """Whether a trial's outcome is the same whichever other seeds run."""
        return True

    def measures_for(self, kind: Kind) -> dict[str, Measure]:
        return {name: measure for name, measure in self.measures.items() if kind in measure.kinds}

    def outcomes(self, trials: Sequence[Trial], replies: Replies) -> Iterable[Outcome]:
        """Judges all of a task's trials."""
        return (trial.judge(replies) for trial in trials)

    def of_seed(self, trial: Trial, replies: Replies) -> dict[str, Any]:
        """What it measured once for the trial's seed, as JSON. The record keeps it in `by_seed`."""
        return {}

    def corpus_scores(self, setup: "Setup", columns: Sequence[Sequence[Any]]) -> dict[str, float]:
        """Computes `corpus_metrics` from each example's logged outcomes."""
        return {}

    def values(
        self, setup: "Setup", trial: Trial, outcome: Outcome, run: Any = None
    ) -> dict[str, Any]:
        """What the metrics need of one trial besides its prediction. None if it is unanswered."""
        prompt, is_answered = trial.prompt, not isinstance(outcome, Unanswered)
        values: dict[str, Any] = {"k_used": prompt.k_used, "inputs_cut": prompt.inputs_cut}
        values["inputs"] = len(prompt.demos) + 1
        if setup.settings.calibration == "batch":  # one outcome alone has no prediction yet
            return values
        for name, (measure, _, kinds) in self.measures.items():
            if setup.dataset.kind in kinds:
                values[name] = float(measure(outcome)) if is_answered else None
        values["ties"] = int(outcome.tied)
        for name in self.arrays:
            values[name] = getattr(outcome, name, None)
        return values

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        """Its metrics, from a table for `acc` and for each of `values`. An old result has fewer."""
        better = {self.headline: True} if self.headline else {}
        better |= {name: measure.higher_is_better for name, measure in self.measures.items()}
        metrics = {n: Metric(values[n], WITH_SPREAD, better[n]) for n in better if n in values}
        if "copy_rate" in values:
            metrics["copy_rate"] = Metric(values["copy_rate"], WITH_ERROR)
        if "k_used" in values:
            metrics["k_used"] = Metric(values["k_used"])
            metrics["inputs_cut"] = Metric(values["inputs_cut"], out_of=values["inputs"])
        return metrics | ({"ties": Metric(values["ties"])} if "ties" in values else {})


METHODS: dict[str, Method] = {}
ADAPTED: dict[tuple[str, str], Callable[[Mapping[str, Any]], Method]] = {}
"""A method as it is on the datasets that bring their own prompts and metrics.

The key is the `protocol` in such a dataset's record and the method's name. A row takes the record.
"""
_UNKNOWN = Method()


def methods() -> Mapping[str, Method]:
    """`METHODS`, with the built-in ones loaded."""
    import_module("icl_tasks.experiments")
    return METHODS


def method_of(name: str, record: Mapping[str, Any] | None = None) -> Method:
    """The method of that name, as it is on a record's dataset. It may not be installed."""
    method = METHODS.get(name) or methods().get(name, _UNKNOWN)
    if not (record and (protocol := record.get("protocol"))):
        return method
    return ADAPTED[protocol, name](record) if (protocol, name) in ADAPTED else _UNKNOWN


def require_kind(
    what: str, kinds: Sequence[Kind], dataset: str, kind: Kind, other: str = "task or setting"
) -> None:
    """Refuses `what` unless the dataset is of one of its `kinds`."""
    if kind not in kinds:
        raise IclError(
            f"{what} is for {spelt(*kinds)}, and {dataset} is {spelt(kind)}. "
            f"Choose another {other}."
        )


def spelt(*kinds: Kind) -> str:
    words = {"free_answer": "free answers", "worked": "worked solutions"}
    return " and ".join(words.get(kind, kind.replace("_", " ")) for kind in kinds)
