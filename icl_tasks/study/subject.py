"""The model that a study is about, as the command line describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lm_eval.api.registry import get_model, model_registry
from transformers import AutoConfig, set_seed

from icl_tasks.errors import IclError, brief, did_you_mean
from icl_tasks.harness.metaicl import find_checkpoint, with_base_model
from icl_tasks.harness.registration import MODELS
from icl_tasks.protocol.settings import is_setting
from icl_tasks.results.identity import model_identity
from icl_tasks.study.weights import identify_weights

OUR_BACK_ENDS = frozenset(MODELS)
"""They compute a shared prefix once, and can log activations."""

_HARNESS_SEED = 1234
_HARNESS_DEFAULTS = {"device": "cuda:0", "batch_size": 1}  # hf falls back to the CPU
_OF_CONFIG = ("subfolder", "trust_remote_code", "token", "cache_dir", "gguf_file")


@dataclass(frozen=True)
class Chat:
    """The harness's flags that frame a prompt, under the names that `evaluate` takes."""

    apply_chat_template: bool = False
    fewshot_as_multiturn: bool = False
    system_instruction: str | None = None


@dataclass(frozen=True)
class Subject:
    back_end: str
    arguments: Mapping[str, Any] = field(repr=False)
    """`--model_args`, `--device` and `--batch_size`. They may hold keys."""
    chat: Chat = Chat()
    name: str | None = None
    """`--name`."""

    def __post_init__(self) -> None:
        if self.back_end not in model_registry:
            hint = did_you_mean(self.back_end, model_registry)
            raise IclError(f"There is no back end {self.back_end!r}. {hint}")
        if misplaced := [key for key in self.arguments if is_setting(key)]:
            raise IclError(f"{misplaced[0]} is a task setting: move it to --metadata.")
        if "activations" in self.arguments:
            raise IclError(
                "A study keeps activations in its own folder. Leave out activations=, and use the "
                "preset dai2023 or `activations: true` in your own."
            )
        if not self.arguments.keys() & {"pretrained", "model", "checkpoint", "base_url"}:
            raise IclError("Name the model, as in --model_args pretrained=gpt2.")
        path = str(self.arguments.get("pretrained"))
        is_local = path.startswith((".", "/", "~")) and "base_url" not in self.arguments
        if is_local and not Path(path).exists():
            hint = "Write ~ as $HOME." if path.startswith("~") else "Check the path."
            raise IclError(f"There is no folder {path}, which pretrained= names. {hint}")

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Where the weights cannot be seen, only a new name can say that they have changed."""
        named = {"name": self.name} if self.name and not self.has_known_weights else {}
        return model_identity(self.back_end, self.arguments, self._weights | named)

    @cached_property
    def _weights(self) -> dict[str, str]:
        return identify_weights(self.arguments)

    @property
    def has_known_weights(self) -> bool:
        """False for a model behind a server."""
        known = "pretrained" in self._weights or find_checkpoint(self.arguments)
        return bool(known) and "base_url" not in self.arguments

    @property
    def device(self) -> str:
        return str(self.arguments.get("device", "default"))

    @cached_property
    def config(self) -> Any:
        """That of transformers, or None. A served model's is that of its tokenizer."""
        arguments = with_base_model(self.arguments)
        options = {key: arguments[key] for key in _OF_CONFIG if arguments.get(key)}
        options = {"trust_remote_code": False, **options}
        name = arguments.get("pretrained") or arguments.get("tokenizer") or arguments.get("model")
        try:
            revision = str(arguments.get("revision") or "main")
            return AutoConfig.from_pretrained(str(name), revision=revision, **options)
        except (OSError, ValueError):
            return None

    @property
    def model_type(self) -> str | None:
        """MetaICL is a type of its own: the paper treats it unlike the GPT-2 that it came from."""
        if find_checkpoint(self.arguments):
            return "metaicl"
        return None if self.config is None else str(self.config.model_type)

    def load(self) -> Any:
        before, arguments = self._weights, {**_HARNESS_DEFAULTS, **self.arguments}
        set_seed(_HARNESS_SEED)
        try:
            lm = get_model(self.back_end).create_from_arg_obj(arguments)
        except IclError:
            raise
        except Exception as error:
            raise IclError(
                f"{self.back_end} could not load the model ({brief(error)}). Check --model_args."
            ) from None
        if identify_weights(self.arguments) != before:
            raise IclError("The model's files changed while it was being loaded. Run again.")
        return lm
