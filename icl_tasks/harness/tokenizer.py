"""Finds the model's tokenizer and window. A task never sees the model, only its arguments.

transformers is imported late, because every run of the harness imports this module.
"""

import bisect
import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import datasets
import numpy as np
from jinja2 import TemplateError
from lm_eval.models.utils import resolve_max_length

from icl_tasks.errors import IclError, brief, warn_once
from icl_tasks.files import last_changes
from icl_tasks.harness.back_end import running_back_end
from icl_tasks.harness.chat import as_messages, with_control_tokens
from icl_tasks.harness.piecewise import Piecewise, bare_backend
from icl_tasks.protocol.frames import Messages
from icl_tasks.protocol.tokens import NO_PREFIX, Span, Tokens

NO_WINDOW = sys.maxsize

_LOADING_ARGUMENTS = ("revision", "subfolder", "trust_remote_code", "token", "cache_dir")
# Arguments that only one back end takes are all that gives it away.
_VLLM_ARGUMENTS = {
    "max_model_len",
    "gpu_memory_utilization",
    "tensor_parallel_size",
    "data_parallel_size",
    "max_num_seqs",
    "enforce_eager",
}
_SGLANG_ARGUMENTS = {"context_length", "mem_fraction_static", "tokenizer_path", "dp_size"}
_SGLANG_RESERVE = 6  # it rejects a prompt that leaves fewer tokens of its context length
_API_WINDOW = 2048
_NAME_ONE = (
    "Name the model's tokenizer with --metadata tokenizer=NAME_OR_FOLDER "
    '(in Python, metadata={"tokenizer": ...}, or tokenizer= for icl_tasks.evaluate).'
)

Arguments = tuple[tuple[str, Any], ...]


class HarnessTokenizer:
    """A Hugging Face tokenizer that encodes as the harness's `hf` model does."""

    unknown: int | None = None
    """The token that stands for what the vocabulary lacks."""

    def __init__(self, tokenizer: Any, add_bos_token: bool | None, encoder_decoder: bool) -> None:
        self.name: str = tokenizer.name_or_path
        self.encoder_decoder = encoder_decoder
        self.unknown = tokenizer.unk_token_id
        self._tokenizer = tokenizer
        self._adds_special = add_bos_token is None or add_bos_token
        self._bos: str | None = tokenizer.bos_token or tokenizer.eos_token
        self._state = _state(tokenizer)
        self._bare, self._special = (_encoder(tokenizer, self._state, on) for on in (False, True))

    def encode(self, text: str, *, special: bool) -> Tokens:
        has_bos = self._bos is not None and text.startswith(self._bos)
        adds = special and self._adds_special and not has_bos
        return self._special(text) if adds else self._bare(text)

    def prefix_of(self, text: str) -> Span:
        settled = "" if self.encoder_decoder else text[: self._bare.last_cut(text)]
        tokens = self.encode(settled, special=True) if settled else ()
        return Span(settled, tokens, self) if tokens else NO_PREFIX

    def encode_after(self, prefix: Span, text: str) -> Tokens | None:
        if not prefix.tokens:
            return self.encode(text, special=True)
        return self._bare.after(prefix.text, prefix.tokens, text)

    def encodes_as(self, other: Any) -> bool:
        """Whether a tokenizer of transformers is known to give the same tokens inside a text."""
        ours = _rules_sha256(self._tokenizer, self._state)
        return ours is not None and ours == _rules_sha256(other, _state(other))

    @property
    def adds_special_tokens(self) -> bool:
        """Whether a plain prompt gets a token such as BOS."""
        return self.encode("a text", special=True) != self.encode("a text", special=False)

    @property
    def bos(self) -> Span:
        """What the tokenizer itself puts first, or else the token that the harness would."""
        bare, whole = (self.encode("a text", special=special) for special in (False, True))
        if added := whole[: len(whole) - len(bare)]:
            return Span("", added)
        if self._bos is None:
            raise IclError(f"The tokenizer of {self.name!r} has no BOS or EOS token. Give it one.")
        return Span(self._bos, (self._tokenizer.convert_tokens_to_ids(self._bos),))

    def newline(self) -> Span:
        """The newline as it is after a word, since SentencePiece puts a space before a lone one."""
        word, whole = (self.encode(text, special=False) for text in ("a", "a\n"))
        if whole[: len(word)] != word or len(whole) == len(word):
            raise IclError(
                f"The tokenizer of {self.name!r} has no token for a newline, which separates the "
                "demonstrations of this task. Choose another model."
            )
        return Span("\n", whole[len(word) :])

    def token(self, number: int) -> Span:
        return Span(self._tokenizer.convert_ids_to_tokens(number), (number,))

    def offset(self, text: str, count: int) -> int:
        if not self._tokenizer.is_fast:  # it keeps no offsets
            ends = range(1, len(text) + 1)
            return bisect.bisect_right(ends, count, key=lambda n: len(self._bare(text[:n])))
        spans = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        ).offset_mapping
        if count >= len(spans):
            return len(text)
        # The two differ where one character has several tokens, or a span omits its space.
        return int(min(spans[count - 1][1], spans[count][0])) if count else 0

    def render_chat(self, messages: Messages, add_generation_prompt: bool, **variables: Any) -> str:
        """Applies the chat template where no back end is loaded, as in `icl-eval show`."""
        render = partial(
            self._tokenizer.apply_chat_template,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
            **variables,
        )
        try:
            return str(render(messages))
        except TemplateError:  # the harness then leaves the system message out
            return str(render([message for message in messages if message["role"] != "system"]))


class NoTokenizer(HarnessTokenizer):
    """Stands in for an unknown tokenizer. Its tokens, of four bytes, only estimate sizes."""

    def __init__(self) -> None:
        self.name, self.encoder_decoder = "no tokenizer", False

    def encode(self, text: str, *, special: bool) -> Tokens:
        raw = text.encode()
        return tuple(np.frombuffer(raw + bytes(-len(raw) % 4), "<u4").tolist())

    def prefix_of(self, text: str) -> Span:
        return NO_PREFIX

    def render_chat(self, messages: Messages, add_generation_prompt: bool, **variables: Any) -> Any:
        return as_messages(messages)


def _state(tokenizer: Any) -> Tokens:
    """A cache key that changes when a caller adds a token to the tokenizer, or turns BOS on."""
    return (len(tokenizer), *tokenizer.encode("a text"))


@lru_cache(maxsize=4)
def _rules_sha256(tokenizer: Any, _state: Tokens) -> str | None:
    """A hash of all that decides the tokenizer's tokens, where that can be known."""
    backend = bare_backend(tokenizer)
    return None if backend is None else hashlib.sha256(backend.to_str().encode()).hexdigest()


@lru_cache(maxsize=4)
def _encoder(tokenizer: Any, _state: Tokens, special: bool) -> Piecewise:
    """The encoder that all tasks share, so that its memory does not grow with their number."""
    return Piecewise(tokenizer, partial(tokenizer.encode, verbose=False) if special else None)


@dataclass(frozen=True)
class ModelView:
    """What a task can learn about the model from its arguments."""

    tokenizer: HarnessTokenizer
    window: int
    window_is_certain: bool
    """False if it is only the window of the model that the tokenizer comes from."""
    config: Any
    """None if only a tokenizer is known."""
    is_local: bool = False
    """Whether the back end loads the model itself, and calls no server."""

    def record(self) -> dict[str, Any]:
        tokenizer = self.tokenizer
        return {"tokenizer": tokenizer.name, "adds_special_tokens": tokenizer.adds_special_tokens}


def view_model(metadata: Mapping[str, Any]) -> ModelView:
    """Finds the tokenizer and the window in the model's arguments, overlaid with `--metadata`."""
    from transformers.models.auto import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING as SEQ2SEQ

    metadata = as_told_by(running_back_end(), metadata)
    model = metadata.get("pretrained")
    named = metadata.get("tokenizer") or metadata.get("tokenizer_path")
    named = named or getattr(model, "name_or_path", model) or metadata.get("model")
    tokenizer = find_tokenizer(named, metadata)
    by_name = isinstance(model, str | os.PathLike)
    model_config = find_config(str(model), metadata) if by_name else getattr(model, "config", None)
    config = model_config or find_config(tokenizer.name_or_path, metadata)

    seq2seq = config is not None and type(config) in SEQ2SEQ
    seq2seq = {"causal": False, "seq2seq": True}.get(metadata.get("backend", ""), seq2seq)
    encoder = HarnessTokenizer(tokenizer, _add_bos_token(metadata), seq2seq)
    _check_encodes(encoder)

    lengths = (metadata.get(key) for key in ("max_model_len", "context_length", "max_length"))
    stated = next(filter(None, lengths), None)
    window = int(stated or resolve_max_length(config, tokenizer))
    if "base_url" in metadata:
        stated = window = min(window, int(metadata.get("max_length") or _API_WINDOW))
    if metadata.keys() & _SGLANG_ARGUMENTS:
        window -= _SGLANG_RESERVE
    elif metadata.keys() & {"base_url", *_VLLM_ARGUMENTS}:
        window -= 1  # these generate one token after each prompt
    return ModelView(encoder, window, bool(stated or model_config), config, runs_here(metadata))


def view_writer(metadata: Mapping[str, Any]) -> ModelView:
    """Finds the tokenizer and the window of a model that only has to write, if it has them."""
    metadata = as_told_by(running_back_end(), metadata)
    if runs_here(metadata) or metadata.get("tokenizer") or metadata.get("tokenizer_path"):
        return view_model(metadata)
    path = urlsplit(str(metadata.get("base_url", ""))).path
    takes_tokens = path.rstrip("/").endswith("/completions") and "/chat/" not in path
    if takes_tokens and metadata.get("tokenizer_backend", "auto") in ("auto", "huggingface"):
        try:
            return view_model(metadata)
        except IclError:  # `model` is only the server's name for it
            pass
    warn_once(
        "No tokenizer is known for this model, so its tasks fit nothing to a window and "
        "cut no input. To have that, add --metadata tokenizer=NAME_OR_FOLDER."
    )
    return ModelView(NoTokenizer(), NO_WINDOW, window_is_certain=False, config=None)


def as_told_by(lm: Any, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Puts what a back end has learnt from its server in the place of the server's address."""
    if not getattr(lm, "asks_its_server", False):
        return metadata
    told: dict[str, Any] = lm.task_arguments
    window = min(told["max_length"], int(metadata.get("max_length") or NO_WINDOW))
    return told | {k: v for k, v in metadata.items() if k != "base_url"} | {"max_length": window}


def runs_here(metadata: Mapping[str, Any]) -> bool:
    """Whether the model's arguments are those of a back end that loads it, and not of an API."""
    # Of a model that is already loaded, `icl_tasks.evaluate` gives only the `backend` of `hf`.
    loads = metadata.get("pretrained") or metadata.get("backend")
    return bool(loads) and "base_url" not in metadata


def _add_bos_token(metadata: Mapping[str, Any]) -> bool | None:
    """Whether the back end adds BOS, or would by default. None leaves it to the tokenizer."""
    stated: bool | None = metadata.get("add_bos_token")
    if "base_url" in metadata:
        return bool(stated)
    if metadata.keys() & _SGLANG_ARGUMENTS:
        return bool(stated) or "gemma" in str(metadata.get("pretrained")).lower()
    return stated


def _loading_arguments(metadata: Mapping[str, Any]) -> Arguments:
    arguments = {key: metadata[key] for key in _LOADING_ARGUMENTS if metadata.get(key) is not None}
    if "revision" in arguments:  # the command line reads 143000 as a number
        arguments["revision"] = str(arguments["revision"])
    if metadata.get("gguf_file") and not metadata.get("tokenizer"):
        arguments["gguf_file"] = metadata["gguf_file"]
    # --trust_remote_code reaches the model's arguments only after they were copied to us.
    if getattr(datasets.config, "HF_DATASETS_TRUST_REMOTE_CODE", False):
        arguments["trust_remote_code"] = True
    return tuple(({"trust_remote_code": False} | arguments).items())


def find_tokenizer(source: Any, metadata: Mapping[str, Any]) -> Any:
    """Loads the tokenizer that `source` names, unless it is one already."""
    if not source:
        raise IclError(f"The icl tasks count tokens, and no tokenizer was found. {_NAME_ONE}")
    if hasattr(source, "name_or_path"):
        return with_control_tokens(source)
    loading = _loading_arguments(metadata)
    # These back ends load the tokenizer as it was saved.
    as_saved = metadata.keys() & {"base_url", *_SGLANG_ARGUMENTS}
    if metadata.get("add_bos_token") is not None and not as_saved:
        loading += (("add_bos_token", metadata["add_bos_token"]),)
    if metadata.get("use_fast_tokenizer") is False:
        loading += (("use_fast", False),)
    try:
        return _load_tokenizer(str(source), loading, _stamp(str(source), loading))
    except Exception as error:
        raise IclError(
            f"No tokenizer could be loaded from {source!r} ({brief(error)}). {_NAME_ONE}"
        ) from None


def _stamp(name: str, loading: Arguments) -> object:
    """A cache key that changes when a folder is overwritten, as a training loop does."""
    folders = {Path(name), Path(name, str(dict(loading).get("subfolder", "")))} if name else ()
    return last_changes(*(file for f in folders for file in f.glob("*") if file.is_file()))


def find_config(name: str, metadata: Mapping[str, Any]) -> Any:
    """The config of transformers that `name` has, or None."""
    loading = _loading_arguments(metadata)
    return _load_config(name, loading, _stamp(name, loading))


@lru_cache(maxsize=2)
def _load_tokenizer(name: str, loading: Arguments, _stamp: object) -> Any:
    from transformers import AutoTokenizer

    return with_control_tokens(AutoTokenizer.from_pretrained(name, **dict(loading)))


@lru_cache(maxsize=2)
def _load_config(name: str, loading: Arguments, _stamp: object) -> Any:
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(name, **dict(loading))
    except (OSError, ValueError):  # a served model's name, or a folder with only a tokenizer
        return None


def _check_encodes(tokenizer: HarnessTokenizer) -> None:
    bare, whole = (tokenizer.encode("a text", special=special) for special in (False, True))
    if not bare:  # transformers makes an empty tokenizer for a folder that has none
        raise IclError(f"No tokenizer was found in {tokenizer.name!r}. {_NAME_ONE}")
    if whole[-1] != bare[-1] and not tokenizer.encoder_decoder:
        raise IclError(
            f"The tokenizer of {tokenizer.name!r} ends every text with a special token, so the "
            "harness would score the wrong tokens. Add add_bos_token=False to --model_args, or "
            "save the tokenizer with add_eos_token=False."
        )
