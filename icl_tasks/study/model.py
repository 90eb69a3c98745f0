"""Describes a model that a study is about. It and transformers are loaded only when asked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lm_eval.api.registry import get_model, model_registry

from icl_tasks.errors import IclError, brief, did_you_mean
from icl_tasks.harness.checkpoint import (
    checkpoint_dtype,
    fits_in_float32,
    is_changed_by_tying,
    wants_float32,
)
from icl_tasks.harness.metaicl import find_checkpoint, with_base_model
from icl_tasks.harness.registration import MODELS
from icl_tasks.harness.tokenizer import as_told_by, find_config, runs_here
from icl_tasks.protocol.artifact import TaskArtifact, artifacts
from icl_tasks.protocol.settings import is_setting
from icl_tasks.results.identity import HALF_PRECISION, computing_dtype, default_name, model_identity
from icl_tasks.study.arguments import CHAT_ONLY, our_arguments
from icl_tasks.study.weights import identify_weights

OUR_BACK_ENDS = frozenset(MODELS) - {"server-icl"}
"""Those that load the model themselves, and so take interventions."""

_HARNESS_SEED = 1234
_HARNESS_DEFAULTS = {"device": "cuda:0", "batch_size": 1}  # hf falls back to the CPU
_BATCH_THEMSELVES = ("vllm", "sglang")  # a batch size of 1 would hand them one request at a time
_TOKENIZER_ELSEWHERE = {"tokenizer", "tokenizer_path", "gguf_file", "base_url"}
_TOKENIZER_FILE = re.compile(r"token|vocab|tekken|\.(model|spm)$")


@dataclass(frozen=True)
class ChatFlags:
    """The harness's flags that frame a prompt, under the names that `evaluate` takes."""

    apply_chat_template: bool = False
    fewshot_as_multiturn: bool = False
    system_instruction: str | None = None


@dataclass(frozen=True)
class ModelSpec:
    """A model as the command line gives it: the back end, its arguments and the chat flags."""

    back_end: str
    arguments: Mapping[str, Any] = field(repr=False, hash=False)
    """`--model_args`, `--device` and `--batch_size`. They may hold keys."""
    chat: ChatFlags = ChatFlags()
    name: str | None = None
    """`--name`."""
    step: int | None = None
    """`--step`."""
    artifacts: Sequence[str] = field(default=(), compare=False)
    """The name of each `ModelArtifact` that the study stores for it."""

    def __post_init__(self) -> None:
        if self.name is not None and not (self.name.strip() and self.name.isprintable()):
            raise IclError(f"--name must be one line of visible text, not {self.name!r}.")
        if self.back_end not in model_registry:
            hint = did_you_mean(self.back_end, model_registry)
            raise IclError(f"There is no back end {self.back_end!r}. {hint}")
        if misplaced := [key for key in self.arguments if is_setting(key)]:
            raise IclError(f"{misplaced[0]} is a task setting: move it to --metadata.")
        if (ours := self.arguments.keys() & our_arguments()) and self.back_end not in OUR_BACK_ENDS:
            raise IclError(f"{self.back_end} does not know {min(ours)}=. Use --model hf-icl.")
        for name, artifact in artifacts(TaskArtifact).items():
            if name in self.arguments:
                raise IclError(
                    f"A study keeps {name} in its own folder. Leave out {name}=, and use the "
                    f"preset {artifact.preset} or `{name}: true` in your own."
                )
        if not self.arguments.keys() & {"pretrained", "model", "checkpoint", "base_url"}:
            raise IclError("Name the model, as in --model_args pretrained=gpt2, or base_url=.")
        path = str(self.arguments.get("pretrained"))
        is_local = path.startswith((".", "/", "~")) and "base_url" not in self.arguments
        if is_local and not Path(path).exists():
            hint = "Write ~ as $HOME." if path.startswith("~") else "Check the path."
            raise IclError(f"There is no folder {path}, which pretrained= names. {hint}")

    @property
    def label(self) -> str:
        """Tells it from the study's other models, without reading its files."""
        default = default_name(model_identity(self.back_end, self.arguments, {}))
        return f"{default}, as {self.name}" if self.name else default

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All about the model that decides a score. The name and step stand for unseen weights.

        It names the model's folder. A file holds it `without_paths`.
        """
        told = {} if self.has_known_weights else {"name": self.name, "step": self.step}
        named = {key: str(value) for key, value in told.items() if value is not None}
        arguments = {**self.arguments, **getattr(self._connected, "model_arguments", {})}
        return model_identity(self.back_end, arguments, self._weights | named)

    def task_metadata(self, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        """What a task is told: the model's arguments, overlaid with its job's `metadata`."""
        return as_told_by(self._connected, {**self.arguments, **metadata})

    @cached_property
    def _connected(self) -> Any:
        """The back end, if it is one that learns of the model from its server. Else None."""
        kind = None if runs_here(self.arguments) else get_model(self.back_end)
        return self._made() if getattr(kind, "asks_its_server", False) else None

    @cached_property
    def _weights(self) -> dict[str, str]:
        return identify_weights(self.arguments)

    @property
    def has_known_weights(self) -> bool:
        """Whether a hash or a commit stands for the weights, as none does behind a server."""
        known = "pretrained" in self._weights or find_checkpoint(self.arguments)
        return bool(known) and "base_url" not in self.arguments

    @cached_property
    def dtype(self) -> str | None:
        """The type that a model of transformers would compute in, found without loading it."""
        return computing_dtype(self.arguments) or ("float32" if self.is_upcast else self._stored)

    @cached_property
    def _stored(self) -> str | None:
        return checkpoint_dtype(self.arguments)

    @cached_property
    def is_upcast(self) -> bool:
        """Whether a checkpoint in half precision would run in float32 without being asked to."""
        if self.back_end not in OUR_BACK_ENDS or self._stored not in HALF_PRECISION:
            return False
        is_wanted = self.config is not None and wants_float32(self.config, self.arguments)
        return is_wanted and fits_in_float32(self.config, self.arguments)

    @cached_property
    def is_changed_by_tying(self) -> bool:
        """Whether `hf` may change one of its weights, since that is tied to another."""
        loads_as_hf = self.identity["back_end"] in ("hf", "moattn") and self.config is not None
        return loads_as_hf and is_changed_by_tying(self.config, self.arguments) is not False

    @property
    def has_float32_logits(self) -> bool:
        """Whether it is in half precision, on a back end that takes the output layer in float32."""
        return self.back_end in OUR_BACK_ENDS and self.dtype in HALF_PRECISION

    @property
    def scorer(self) -> str:
        """Names what computes its scores. Releases that rounded the logits had the bare name."""
        return self.back_end + " with float32 logits" * self.has_float32_logits

    @property
    def device(self) -> str:
        return str(self.arguments.get("device", "default"))

    @cached_property
    def config(self) -> Any:
        """The config of transformers, or None. A served model has that of its tokenizer."""
        if self.back_end in OUR_BACK_ENDS:
            get_model(self.back_end)  # which tells transformers of the momentum architectures
        arguments = with_base_model(self.task_metadata({}))
        name = arguments.get("pretrained") or arguments.get("tokenizer")
        if not name and self.back_end in CHAT_ONLY:
            return None
        of_weights = {**arguments, "tokenizer": None}  # a GGUF file then counts in any case
        return find_config(str(name or arguments.get("model")), of_weights)

    @property
    def model_type(self) -> str | None:
        """The config's `model_type`, or `metaicl`, which the paper treats unlike its GPT-2."""
        if find_checkpoint(self.arguments):
            return "metaicl"
        return None if self.config is None else str(self.config.model_type)

    def check_tokenizer(self) -> None:
        """Refuses a folder of weights alone, as trainers save them, unless a tokenizer is named."""
        arguments = self.arguments
        folder = Path(str(arguments.get("pretrained")), str(arguments.get("subfolder") or ""))
        if arguments.keys() & _TOKENIZER_ELSEWHERE or not (folder / "config.json").is_file():
            return
        if not any(_TOKENIZER_FILE.search(file.name) for file in folder.iterdir()):
            raise IclError(
                f"The folder {folder} has a model but no tokenizer. Name the one that it was "
                "trained with: add tokenizer=NAME_OR_FOLDER to --model_args."
            )

    def load(self) -> Any:
        """Makes the back end, with the seed and the defaults that `lm_eval` would give it."""
        return self._connected or self._made()

    def _made(self) -> Any:
        from transformers import set_seed

        batching = {"batch_size": "auto"} if self.back_end in _BATCH_THEMSELVES else {}
        before, arguments = self._weights, {**_HARNESS_DEFAULTS, **batching, **self.arguments}
        set_seed(_HARNESS_SEED)
        try:
            lm = get_model(self.back_end).create_from_arg_obj(arguments)
        except IclError:
            raise
        except ImportError as error:
            raise IclError(f"{self.back_end} needs a package that is missing. {error}") from None
        except Exception as error:
            raise IclError(
                f"{self.back_end} could not load the model ({brief(error)}). Check --model_args."
            ) from None
        if identify_weights(self.arguments) != before:
            raise IclError("The model's files changed while it was being loaded. Run again.")
        return lm


def template_variables(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the model's arguments that the `hf` back end passes to its chat template."""
    variables = arguments.get("chat_template_args") or {}
    if not isinstance(variables, dict):
        raise IclError(f"chat_template_args must be a JSON object, not {variables!r}.")
    thinking = arguments.get("enable_thinking")
    return variables | ({} if thinking is None else {"enable_thinking": thinking})
