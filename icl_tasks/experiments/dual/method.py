"""Dai et al. 2023 (arXiv:2212.10559): each query with no help, in context, and finetuned."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from icl_tasks.data.example import Dataset
from icl_tasks.data.names import CUSTOM
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.experiment import Descent, DualExperiment, DualSetting, shuffled
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.method import Method, Metric
from icl_tasks.protocol.metrics import Values
from icl_tasks.protocol.outcome import Outcome
from icl_tasks.protocol.settings import PREFIX, Settings
from icl_tasks.protocol.variants import WITH_OPTIONS, Variant

if TYPE_CHECKING:
    from icl_tasks.data.spec import DatasetSpec
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

FINETUNED = "loglikelihood_finetuned"
"""The request type of `ft`. `--use_cache` does not come between it and the back end."""

_DEFAULT_SEED = 1
_EVALUATION_SEED = 1
_EVALUATION_SIZE = 2000
_UNREAD = ("separator", "overflow", "max_input_tokens", "calibration", "ood_corpus")

_log = logging.getLogger(__name__)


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
        return shuffled(len(dataset.evaluation), _EVALUATION_SEED)[:_EVALUATION_SIZE]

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
    experiment: DualExperiment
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


def log_name(dataset: str, data_name: str | None) -> str:
    """What logs call a dataset. It names a folder, so some characters are written as in a URL."""
    name = f"{CUSTOM}_data" if data_name == CUSTOM else data_name or dataset
    return re.sub(r'^\.|[%/\\:*?"<>|\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", name)
