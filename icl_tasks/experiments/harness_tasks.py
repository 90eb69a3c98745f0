"""The methods as they are on a task of the harness, which keeps its own prompts and metrics."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import accumulate, count
from statistics import fmean
from typing import TYPE_CHECKING, Any, cast

from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError
from icl_tasks.experiments.curves import Curve, CurveMethod
from icl_tasks.experiments.scoring import DirectMethod, GenerateMethod
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.layout import Layout, Style
from icl_tasks.protocol.method import Method, Metric
from icl_tasks.protocol.metrics import Values, weighing_alike
from icl_tasks.protocol.outcome import Measure, Outcome, Unanswered, check_finite, highest
from icl_tasks.protocol.prompts import Format
from icl_tasks.protocol.scorers import Replies
from icl_tasks.results.result import SUBTASK

if TYPE_CHECKING:
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup
    from icl_tasks.harness.stock.loading import HarnessDataset
    from icl_tasks.harness.stock.subtask import Document, Subtask

_LONGEST_KEPT = 200  # characters of a reply


@dataclass(frozen=True)
class _Scored(Outcome):
    items: Mapping[str, Any] = field(default_factory=dict)
    """What the task's `process_results` gave for each metric."""


class _OnHarnessTask(Method):
    """Takes the place of a method's layout and judge."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.default_k, self.headline = record["default_k"], record["headline"]
        self.corpus_metrics, self._by_size = record["corpus_metrics"], record.get("weight_by_size")
        self._means = means = record["mean_metrics"]
        self.ranked = self.ranked and self.headline is not None
        own = {name: Measure(partial(_item, name), better) for name, better in means.items()}
        self.measures = own if self.writes else {**own, **self.measures}

    def check(self, task: "TaskId", settings: Any, flags: "Flags") -> None:
        refused = settings.changed("separator", "score", "instruction", "calibration")
        refused += [f"icl_max_input_tokens={cap}"] if (cap := settings.max_input_tokens) else []
        refused += ["icl_vary=format"] * (settings.vary == "format")
        refused += ["icl_overflow=tokens"] * (settings.overflow == "tokens")
        if refused := refused + [task.variant] * task.row.manual:
            raise IclError(
                f"{task.data_name} keeps the harness's own prompt and scoring, which {refused[0]} "
                "would change. Leave that out, or change a copy of the task's YAML file and name "
                "it as harness:FILE."
            )
        super().check(task, settings, flags)

    def experiment(self, setup: "Setup") -> Experiment:
        kind = Group if len(_subtasks(setup)) > 1 else Experiment
        return setup.build(kind, format=self._format(setup))

    def _format(self, setup: "Setup") -> Format:
        from icl_tasks.harness.stock.prompts import TaskFormat  # which imports lm-eval

        config, format = _subtasks(setup)[0].task.fewshot_cfg, setup.format
        style = Style(config.target_delimiter, config.fewshot_delimiter)
        parts: Any = vars(format) | {"layout": replace(format.layout, style=style)}
        return TaskFormat(**parts, system_instruction=setup.flags.system_instruction)

    def query_places(self, dataset: Dataset) -> Any:
        """Subtasks that weigh the same take turns, so that `--limit` leaves none out."""
        places = super().query_places(dataset)
        if not places or self._by_size is not False:
            return places
        turns: dict[Subtask, Iterator[int]] = defaultdict(count)
        examples = cast("Sequence[Document]", dataset.evaluation)
        return sorted(places, key=lambda i: next(turns[examples[i].subtask]))

    def row_text(self, row: Example, layout: Layout) -> str:
        subtask = cast("Document", row).subtask
        return f"{row.whole_input}{subtask.task.config.target_delimiter}{row.answer}"

    def separable(self, record: Mapping[str, Any]) -> bool:
        return not self.corpus_metrics

    def outcomes(self, trials: Sequence[Trial], replies: Replies) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        answered: dict[Subtask, dict[int, tuple[Document, list[Any]]]] = defaultdict(dict)
        for place, trial in enumerate(trials):
            query = cast("Document", trial.query)
            read = self._read(query, trial, [replies[request] for request in trial.requests])
            if isinstance(read, Unanswered):
                outcomes[place] = read
            else:
                answered[query.subtask][place] = query, read
        for subtask, replied in answered.items():
            each = subtask.metrics(list(replied.values()))
            for (place, (query, read)), items in zip(replied.items(), each, strict=True):
                outcomes[place] = _Scored(**vars(self._predicted(query, read, items)), items=items)
        return [outcomes[place] for place in range(len(trials))]

    def _read(self, query: "Document", trial: Trial, replies: list[Any]) -> list[Any] | Unanswered:
        """The replies as the task's filters get them."""
        return replies

    def _predicted(self, query: Example, replies: list[Any], items: Mapping[str, Any]) -> Outcome:
        totals = [float(total) for total, _ in replies[: len(query.options) or 1]]
        if not query.options:
            check_finite(query, totals)
            return Outcome((), query.answer, query.answer if replies[0][1] else "", totals)
        outcome = highest(query, totals)
        return replace(outcome, answer=outcome.prediction) if items.get("acc") == 1 else outcome

    def values(
        self, setup: "Setup", trial: Trial, outcome: Outcome, run: Any = None
    ) -> dict[str, Any]:
        values = super().values(setup, trial, outcome, run)
        values |= {name: None for name in self._means if values[name] != values[name]}
        if len(_subtasks(setup)) > 1:
            values[SUBTASK] = cast("Document", trial.query).subtask.place
        return values

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        metrics = super().metrics(values)
        if self._by_size is False and SUBTASK in values:
            for name in metrics.keys() & self._means:
                table = weighing_alike(metrics[name].table, values[SUBTASK][0])
                metrics[name] = metrics[name]._replace(table=table)
        return metrics

    def corpus_scores(self, setup: "Setup", columns: Sequence[Sequence[Any]]) -> dict[str, float]:
        """Aggregates each seed's items as the harness does, and takes the mean over seeds."""
        by_seed = defaultdict(list)
        for row in zip(*columns, strict=True):
            for name in self.corpus_metrics:
                items = defaultdict(list)
                for outcome in row:
                    if name in outcome.get("items", ()):
                        items[outcome["values"].get(SUBTASK, 0)].append(outcome["items"][name])
                if items:
                    scores = [_subtasks(setup)[i].aggregate(name, x) for i, x in items.items()]
                    sizes = None if self._by_size is False else list(map(len, items.values()))
                    by_seed[name].append(fmean(scores, sizes))
        return {name: x for name, row in by_seed.items() if math.isfinite(x := fmean(row))}


class HarnessDirect(_OnHarnessTask, DirectMethod):
    """For `multiple_choice` and `loglikelihood` tasks."""


class HarnessGenerate(_OnHarnessTask, GenerateMethod):
    """For `generate_until` tasks."""

    def _format(self, setup: "Setup") -> Format:
        if not setup.dataset.needs_writing:
            raise IclError(
                f"{setup.dataset.name} is scored by likelihood, so the model writes nothing. Use "
                "the direct method, or a task whose output_type is generate_until."
            )
        from icl_tasks.harness.stock.prompts import TaskWriting  # which imports lm-eval

        stops = tuple(set.intersection(*(set(each.stops) for each in _subtasks(setup))))
        writing = TaskWriting(**vars(replace(self.writing(setup), stops=stops)))
        if writing.chat and _subtasks(setup)[0].has_prefix:  # the reply is begun for the model
            begun = replace(writing.chat, starts_in_thought=False, header="")
            writing = replace(writing, chat=begun)
        return replace(super()._format(setup), writing=writing)

    def _read(self, query: "Document", trial: Trial, replies: list[Any]) -> list[Any] | Unanswered:
        reply = cast(Generation, trial.requests[0]).reply(replies[0])
        if reply.unanswered:
            return Unanswered(query.options, query.answer, "", unanswered=reply.unanswered)
        answer = reply.answer
        for stop in query.subtask.stops:
            answer = answer.partition(stop)[0]
        return [answer]

    def _predicted(self, query: Example, replies: list[Any], items: Mapping[str, Any]) -> Outcome:
        return Outcome(query.options, query.answer, replies[0].strip()[:_LONGEST_KEPT])


class HarnessCurve(_OnHarnessTask, CurveMethod):
    def __init__(self, record: Mapping[str, Any]) -> None:
        super().__init__({**record, "corpus_metrics": {}})  # they have no value at a point

    def experiment(self, setup: "Setup") -> Experiment:
        (first, *others), name = _subtasks(setup), setup.dataset.name
        if others:
            raise IclError(f"A curve is of one pool, and {name} is a group. Name a subtask.")
        lacks_options = first.evaluation[0].options and not first.pool[0].options
        is_scored = first.asks_as_it_shows and self.headline and not lacks_options
        if setup.dataset.needs_writing or not is_scored:
            raise IclError(
                f"A curve scores the likelihood of each demonstration's answer, which {name} does "
                "not. Compare separate tasks at several --num_fewshot."
            )
        return setup.build(Curve, seeds=(), format=self._format(setup))


@dataclass(frozen=True)
class Group(Experiment):
    """Each query gets its demonstrations from the pool of its own subtask."""

    def __post_init__(self) -> None:
        _ = self._members  # each checks k

    @cached_property
    def _members(self) -> list[tuple[int, Experiment]]:
        """Each subtask's experiment, after the place at which its rows begin in the pool."""
        subtasks = cast("HarnessDataset", self.dataset).subtasks
        parts: Any = {f.name: getattr(self, f.name) for f in fields(Experiment) if f.init}
        datasets = (replace(self.dataset, name=s.name, pool=s.pool) for s in subtasks)
        starts = accumulate((len(subtask.pool) for subtask in subtasks), initial=0)
        return [(next(starts), Experiment(**parts | {"dataset": dataset})) for dataset in datasets]

    def trial(self, query: Example, seed: int) -> Trial:
        start, member = self._members[cast("Document", query).subtask.place]
        trial = member.trial(query, seed)
        return replace(trial, pool_rows=[start + row for row in trial.pool_rows])

    @property
    def batches(self) -> Sequence[int]:
        if self.method.writes:  # each is then a fair sample, to count unanswered calls in
            return [0] * len(self.queries)
        return [cast("Document", query).subtask.place for query in self.queries]


def _subtasks(setup: "Setup") -> Sequence["Subtask"]:
    return cast("HarnessDataset", setup.dataset).subtasks


def _item(name: str, outcome: Outcome) -> float:
    """An example has no say in a metric that the task does not give for it."""
    item = cast(_Scored, outcome).items.get(name)
    return math.nan if item is None else float(item)
