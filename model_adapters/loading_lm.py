"""Loads a model as `hf` does, except where that would change it or its prompts."""

import logging
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from lm_eval.models.huggingface import HFLM

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from icl_tasks.harness.dtype import fits_in_float32, wants_float32
from icl_tasks.harness.tekken import with_control_tokens

_log = logging.getLogger(__name__)


class LoadingLM(HFLM):
    """The harness's `hf` model, with its weights as stored and by default float32 on a CPU."""

    tokenizer: Any
    _model: Any

    def __init__(self, pretrained: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> None:
        self._given = kwargs | {"dtype": dtype}
        with ExitStack() as self._while_loading:
            if not isinstance(pretrained, str):
                self._while_loading.enter_context(_without_tying(pretrained))
            super().__init__(pretrained, *args, **self._given)

    def _create_tokenizer(self, pretrained: Any, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super()._create_tokenizer(pretrained, with_control_tokens(tokenizer), *args, **kwargs)
        self.tokenizer = with_control_tokens(self.tokenizer)

    def _create_model(self, pretrained: str, *args: Any, **kwargs: Any) -> None:
        kwargs["dtype"] = kwargs["dtype"] or self._default_dtype()
        adapter, delta = kwargs.pop("peft"), kwargs.pop("delta")
        if adapter and delta:
            raise IclError("peft= and delta= cannot be combined. Leave one of them out.")
        super()._create_model(pretrained, *args, **kwargs)
        if delta:
            base, kwargs["subfolder"] = self._model, ""
            super()._create_model(delta, *args, **kwargs)
            self._model = _summed(base, self._model)
        if adapter:
            self._model = _adapted(self._model, adapter, kwargs["revision"], len(self.tokenizer))
        self._while_loading.enter_context(_without_tying(self._model))

    def _default_dtype(self) -> str:
        if str(self.config.dtype) == "torch.float32" or not wants_float32(self.config, self._given):
            return "auto"
        if fits_in_float32(self.config, self._given):
            return "float32"
        _log.warning(
            "hf-icl keeps the checkpoint's own type, since float32 may not fit in this machine's "
            "memory. To try it anyway, add dtype=float32 to --model_args."
        )
        return "auto"


def _without_tying(model: Any) -> AbstractContextManager[None]:
    """Disables `tie_weights`, which overwrites an output layer that a checkpoint stores apart."""
    return replaced(model, "tie_weights", lambda *_, **__: None)


def _summed(model: Any, delta: Any) -> Any:
    """Adds delta weights to a model that we loaded. `hf` adds twice to those that are tied."""
    changes = delta.state_dict()
    distinct = {id(w): (name, w) for name, w in model.state_dict(keep_vars=True).items()}
    for name, weight in distinct.values():
        weight.data += changes[name]
    return model


def _adapted(model: Any, adapter: str, revision: str, vocabulary: int) -> Any:
    """Adds a PEFT adapter. The embeddings take the tokenizer's size only if it was trained so."""
    from peft import PeftModel, load_peft_weights

    rows = model.config.get_text_config().vocab_size
    saved = load_peft_weights(adapter, "cpu", revision=revision) if rows > vocabulary else {}
    if rows < vocabulary or any(vocabulary in weight.shape for weight in saved.values()):
        is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
        with nullcontext() if is_tied else _without_tying(model):
            model.resize_token_embeddings(vocabulary)
    return PeftModel.from_pretrained(model, adapter, revision=revision)
