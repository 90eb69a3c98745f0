"""Dai et al. 2023 (arXiv:2212.10559): the same queries with no help, in context, and finetuned.

Each piece of a prompt is tokenised alone, so that a query has the same tokens in all three
settings. Ours: a rate is searched on pool rows, where the paper used its evaluation set.
"""

import bisect
import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from numpy.random import RandomState, default_rng
from pydantic import AfterValidator, BeforeValidator, Field

from icl_tasks.data.example import Dataset, Example
from icl_tasks.data.names import CUSTOM
from icl_tasks.errors import IclError
from icl_tasks.protocol.experiment import Experiment, Trial, check_k
from icl_tasks.protocol.method import Method, Metric
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.settings import PREFIX, Settings, distinct, listed
from icl_tasks.protocol.tokens import Request, Span, Tokens
from icl_tasks.protocol.variants import WITH_OPTIONS, Draw, Variant, random_labels

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

DualSetting = Literal["zsl", "icl", "ft"]
Descent = Literal["plain", "layer_causal"]

FINETUNED = "loglikelihood_finetuned"
"""The request type of `ft`. `--use_cache` does not come between it and the back end."""

_DEFAULT_SEED = 1
_DEFAULT_RATE = 5e-3  # the median of the paper's twelve
_SEARCHED_RATES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
_EVALUATION_SEED = 1
_EVALUATION_SIZE = 2000
_HELD_OUT_SIZE = 128
_UNREAD = ("separator", "overflow", "max_input_tokens", "calibration", "ood_corpus")

_log = logging.getLogger(__name__)


def _rates(value: object) -> object:
    rates = _SEARCHED_RATES if value == "search" else listed(value)
    if any(isinstance(rate, bool) for rate in rates):
        raise ValueError("true or false")
    return rates


_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class InContextSettings(Settings):
    dual_labels: Literal["gold", "random"] = Field("gold", description="gold or random")


class FinetunedSettings(InContextSettings):
    ft_lr: Annotated[tuple[_Rate, ...], BeforeValidator(_rates), AfterValidator(distinct)] = Field(
        (_DEFAULT_RATE,), description="a rate of 0 or more, a list of distinct ones, or search"
    )
    ft_method: Descent = Field("plain", description="plain or layer_causal")


class DualMethod(Method):
    """One of the three settings. In its tasks' names, `dual_<setting>` stands for a variant."""

    footnote = "Against finetuning: icl_dual_[zsl_|icl_|ft_]<dataset>, on {datasets}"
    task_name = "icl_{variant}_{dataset}"
    tags = ("icl_dual_{dataset}",)
    default_k = 32
    wordings = ("dual", "dual")
    logs = True

    def __init__(self, setting: DualSetting, settings: type[Settings] = Settings) -> None:
        self.setting, self.settings = setting, settings

    def variants(self, spec: "DatasetSpec | None") -> list[str]:
        return [f"dual_{self.setting}"] if not spec or spec.dual else []

    def variant(self, name: str) -> Variant:
        return Variant(name, uses_demos=self.setting != "zsl", kinds=WITH_OPTIONS)

    def check(self, task: "TaskId", settings: Settings, flags: "Flags") -> None:
        has_cap = "max_input_tokens" in settings.model_fields_set and settings.max_input_tokens
        given = {
            "a chat template": flags.chat_template,
            "a system instruction": flags.system_instruction,
            "icl_separator": settings.separator != "newline",
            "icl_overflow=tokens": settings.overflow == "tokens",
            "icl_max_input_tokens": has_cap,
            "icl_calibration": settings.calibration != "none",
            "icl_instruction": settings.instruction,
        }
        if refused := [*filter(given.get, given), *settings.changed("select", "order", "vary")]:
            raise IclError(
                f"{task.label} keeps to Dai et al.'s prompt, and cannot use {refused[0]}. "
                "Run that task apart, without it."
            )

    def query_places(self, dataset: Dataset) -> Sequence[int]:
        """Shuffles and cuts the evaluation set as Dai et al. do."""
        return _shuffled(len(dataset.evaluation), _EVALUATION_SEED)[:_EVALUATION_SIZE]

    def experiment(self, setup: "Setup") -> Experiment:
        task, settings, model, spec = setup.task, setup.settings, setup.model, setup.spec
        if (settings.max_length or 0) > model.window and model.window_is_certain:
            raise IclError(
                f"icl_max_length={settings.max_length} is beyond the model's window of "
                f"{model.window} tokens. Lower it, or leave it unset."
            )
        if (tokenizer := model.tokenizer).encoder_decoder:
            raise IclError("The icl_dual tasks need a decoder-only model, not an encoder-decoder.")
        if getattr(model.config, "model_type", None) == "xglm":  # trained without newlines
            separator = tokenizer.token(model.config.eos_token_id)
        else:
            separator = tokenizer.newline()
        published = spec.dual.seed if spec and spec.dual else None
        seeds = setup.chosen_seeds or (_DEFAULT_SEED if published is None else published,)
        parts = {"setting": self.setting, "bos": tokenizer.bos, "separator": separator}
        experiment = setup.build(DualExperiment, seeds=seeds if task.uses_demos else (0,), **parts)
        fewest = min(len(drawn.demos) for drawn in experiment.demonstrations.values())
        if fewest < experiment.k and settings.overflow == "error":
            raise IclError(
                f"Only {fewest} of k = {experiment.k} demonstrations of {task.label} fit beside "
                "its longest query. Lower --num_fewshot, or set icl_overflow=drop."
            )
        if self.setting != "ft" and not experiment.text_gives_its_tokens():
            _log.warning(
                "%s tokenises each example alone, and this tokenizer gives other tokens for the "
                "joined text. hf-icl scores the protocol's tokens; other back ends get the text, "
                "so their scores differ.",
                task.label,
            )
        return experiment

    def run(self, setup: "Setup", examples: Sequence[int]) -> "DualRun":
        record, experiment = setup.record.portable(), cast(DualExperiment, setup.experiment)
        record = {"task_version": record.pop("version"), **record}  # a log has its own version
        name = log_name(setup.task.dataset, setup.task.data_name)
        return DualRun(name, experiment, tuple(sorted(examples)), record)

    def shown(self, trial: Trial, sections: dict[str, str]) -> dict[str, str]:
        sections.popitem()  # no variant has changed anything
        if self.setting == "ft":
            lines = (f"{demo.input} {demo.answer}" for demo in trial.demos)
            sections["Trained on first, one step each"] = "\n".join(lines)
        return sections

    def record(self, settings: Settings, fields: dict[str, Any]) -> dict[str, Any]:
        """Has the method's settings even at their defaults, as it was released."""
        unread = _UNREAD if self.setting != "zsl" else ("seeds", *_UNREAD)
        left_out = {"variant", "method", *(PREFIX + name for name in unread)}
        added = settings.model_dump(mode="json", include=self.settings.added())
        fields = fields | {"setting": self.setting} | {PREFIX + n: x for n, x in added.items()}
        return {key: value for key, value in fields.items() if key not in left_out}


class FinetunedMethod(DualMethod):
    needs = frozenset({"loglikelihood", "finetune"})
    request_type, output_type = FINETUNED, "loglikelihood"
    unsupported = (
        "The icl_dual_ft tasks finetune the model, which the back end {back_end} cannot do. Use "
        "--model hf-icl, or select only icl_dual_zsl_* and icl_dual_icl_*."
    )

    def separable(self, record: Mapping[str, Any]) -> bool:
        """A rate is searched over all seeds together."""
        return len(record["icl_ft_lr"]) == 1

    def values(
        self, setup: "Setup", trial: Trial, outcome: Outcome, run: "DualRun | None" = None
    ) -> dict[str, Any]:
        rate = run and run.searched_rate
        return super().values(setup, trial, outcome) | ({} if rate is None else {"ft_lr": rate})

    def metrics(self, values: Mapping[str, Values]) -> dict[str, Metric]:
        if "ft_lr" not in values:
            return super().metrics(values)
        if len(rates := sorted(set(values["ft_lr"].ravel().tolist()))) > 1:
            raise IclError(
                f"The processes chose different learning rates, {rates}, which scored alike. Give "
                "icl_ft_lr one of them."
            )
        return super().metrics(values) | {"ft_lr": Metric(values["ft_lr"])}


@dataclass(eq=False)
class DualRun:
    """What a back end needs to know of a whole `icl_dual_*` task, to finetune and to log."""

    dataset: str
    experiment: "DualExperiment"
    examples: tuple[int, ...]
    """The selected places in the evaluation set, of all processes."""
    record: Mapping[str, Any]
    """The task's record, as an activation log keeps it."""
    searched_rate: float | None = None
    """The back end puts here the one of `rates` that its search chose."""

    @property
    def rates(self) -> tuple[float, ...]:
        return self.experiment.rates

    @property
    def descent(self) -> Descent:
        return self.experiment.settings.ft_method

    def log_name(self, root: Path) -> str:
        """The dataset's name in the logs in `root`. An earlier release's `custom` stays that."""
        is_released = self.record["dataset"] == CUSTOM and (root / CUSTOM).is_dir()
        return CUSTOM if is_released else self.dataset


@dataclass(frozen=True)
class Question:
    """An example in tokens. Each option starts with the space that joins it to the input."""

    example: Example
    input: Tokens
    options: tuple[Tokens, ...]

    @property
    def answered(self) -> Tokens:
        return self.input + self.options[self.example.options.index(self.example.answer)]

    @property
    def length(self) -> int:
        return len(self.input) + max(map(len, self.options))


@dataclass(frozen=True)
class Demonstrations:
    """One seed's demonstrations, which are shown in context or trained on."""

    seed: int
    demos: Sequence[Question]
    pool_rows: Sequence[int]
    bos: Span
    separator: Span

    @cached_property
    def in_context(self) -> Span:
        """All that comes before a query in the `icl` setting."""
        texts = (f"{d.example.input} {d.example.answer}{self.separator.text}" for d in self.demos)
        tokens = (token for d in self.demos for token in d.answered + self.separator.tokens)
        return Span(self.bos.text + "".join(texts), (*self.bos.tokens, *tokens))

    @cached_property
    def positions(self) -> list[int]:
        """Where the demonstrations' own tokens are in `in_context`: no BOS and no separator."""
        positions: list[int] = []
        start = len(self.bos.tokens)
        for demo in self.demos:
            positions += range(start, start + len(demo.answered))
            start += len(demo.answered) + len(self.separator.tokens)
        return positions


@dataclass(slots=True, unsafe_hash=True, kw_only=True)
class DualRequest(Request):
    """A request whose tokens are the protocol's own, which tokenising its text may not give."""

    seed: int
    question: Question = field(compare=False)
    option: int


@dataclass(frozen=True)
class DualExperiment(Experiment):
    """Draws in Dai et al.'s way, and puts its prompts together from tokens."""

    settings: FinetunedSettings
    setting: DualSetting
    bos: Span
    separator: Span

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._room < 0:
            raise IclError(
                f"The longest query of {self.dataset.name} needs {self.window - self._room} "
                f"tokens, and the window has {self.window}. Raise icl_max_length or the model's "
                "max_length, or leave that example out."
            )

    @property
    def rates(self) -> tuple[float, ...]:
        """The learning rates: none but in `ft`. Several are searched."""
        return self.settings.ft_lr if self.setting == "ft" else ()

    @cached_property
    def demonstrations(self) -> dict[int, Demonstrations]:
        """Each seed's demonstrations. `zsl` has one seed, with none."""
        return {seed: self._draw(seed) for seed in self.seeds}

    def trial(self, query: Example, seed: int) -> Trial:
        """Puts a query after the demonstrations in `icl`, and after BOS alone in `zsl` and `ft`."""
        drawn = self.demonstrations[seed]
        demos = [demo.example for demo in drawn.demos]
        prompt = Prompt(self.requests(query, seed), len(demos))
        judge = partial(self.method.judge, query, prompt, self.settings.score)
        return Trial(seed, demos, demos, query, prompt, judge, drawn.pool_rows)

    def redraws(self, count: int) -> bool:
        before = replace(self, dataset=replace(self.dataset, allows_repeats=True))
        return before.demonstrations != self.demonstrations or (
            len(self.rates) > 1 and any(before.held_out(s) != self.held_out(s) for s in self.seeds)
        )

    def requests(self, query: Example, seed: int) -> list[DualRequest]:
        """Makes one request for each option."""
        before = self.demonstrations[seed].in_context if self.setting == "icl" else self.bos
        question = self.question(query)
        requests = []
        for i, (text, scored) in enumerate(zip(query.options, question.options, strict=True)):
            tail = question.input + scored
            length = len(before.tokens) + len(tail)
            parts = before, query.input, f" {text}", len(scored), length, tail
            requests.append(DualRequest(*parts, seed=seed, question=question, option=i))
        return requests

    def text_gives_its_tokens(self) -> bool:
        """Whether a back end that is sent a request's text finds the protocol's tokens in it."""
        firsts = (self.requests(self.queries[0], seed)[0] for seed in self.seeds)
        return all(
            self.format.layout.tokenizer.encode(r.context + r.continuation, special=True)
            == r.prefix.tokens + r.tail
            for r in firsts
        )

    def question(self, example: Example) -> Question:
        tokens = self._encode(example.input)
        options = []
        for option in example.options:
            whole = self._encode(f"{example.input} {option}")
            joined = whole[: len(tokens)] == tokens and len(whole) > len(tokens)
            options.append(whole[len(tokens) :] if joined else self._encode(" " + option))
        return Question(example, tokens, tuple(options))

    def _draw(self, seed: int) -> Demonstrations:
        """Draws the leading demonstrations that fit beside the longest query."""
        rows = self._rows(seed, self.queries)
        check_k(self.k, f"{self.dataset.name} without its queries", len(rows))
        drawn: Sequence[Example] = rows[: self.k]
        if self.settings.dual_labels == "random":
            drawn = random_labels(drawn, Draw(RandomState(seed), self.dataset.label_shares))
        demos = [self.question(demo) for demo in drawn[: self._room]]
        ends = itertools.accumulate(len(d.answered) + len(self.separator.tokens) for d in demos)
        kept = bisect.bisect_right(list(ends), self._room)
        if self.k and not kept:
            raise IclError(
                f"No demonstration of seed {seed} fits beside the longest query of "
                f"{self.dataset.name} in the window of {self.window} tokens. Raise icl_max_length "
                "or the model's max_length, or leave out the longest examples."
            )
        places = [self.pool.place_of(row) for row in rows[:kept]]
        return Demonstrations(seed, demos[:kept], places, self.bos, self.separator)

    def held_out(self, seed: int) -> list[Example]:
        """The next pool rows that fit, and repeat no demonstration's input and no query's."""
        used = [*self._rows(seed, self.queries)[: self.k], *self.queries]
        pool, taken = self._rows(seed, used), {example.input for example in used}
        fresh = (self.question(example) for example in pool if example.input not in taken)
        fitting = (q.example for q in fresh if len(self.bos.tokens) + q.length <= self.window)
        if not (examples := list(itertools.islice(fitting, _HELD_OUT_SIZE))):
            raise IclError(
                f"The pool of {self.dataset.name} has no rows beyond the {self.k} demonstrations "
                "to search a learning rate on. Lower --num_fewshot, or give icl_ft_lr one rate."
            )
        return examples

    def _rows(self, seed: int, hidden: Sequence[Example]) -> list[Example]:
        """The pool in the seed's order. In a user's data, it skips the repeats of `hidden`."""
        pool = self.pool
        repeats = set() if self.dataset.allows_repeats else pool.repeats_of(hidden)
        return [pool[place] for place in _shuffled(len(pool), seed) if place not in repeats]

    @cached_property
    def _room(self) -> int:
        longest = max(self.question(query).length for query in self.queries)
        return self.window - len(self.bos.tokens) - longest

    def _encode(self, text: str) -> Tokens:
        return self.format.layout.tokenizer.encode(text, special=False)


def log_name(dataset: str, data_name: str | None) -> str:
    """What logs call a dataset. It names a folder, so some characters are written as in a URL."""
    name = f"{CUSTOM}_data" if data_name == CUSTOM else data_name or dataset
    return re.sub(r'^\.|[%/\\:*?"<>|\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", name)


def _shuffled(count: int, seed: int) -> list[int]:
    """The order that `datasets.Dataset.shuffle` gives."""
    return list(default_rng(seed).permutation(count).tolist())
