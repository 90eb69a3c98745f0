"""The steps of loading a model in which `hf` would change its weights."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from icl_tasks.attributes import replaced


def without_tying(model: Any) -> AbstractContextManager[None]:
    """Disables `tie_weights`, which overwrites an output layer that a checkpoint stores apart."""
    return replaced(model, "tie_weights", lambda *_, **__: None)


def with_delta(model: Any, delta: Any) -> Any:
    """Adds delta weights to a model that we loaded. `hf` adds twice to those that are tied."""
    changes = delta.state_dict()
    distinct = {id(w): (name, w) for name, w in model.state_dict(keep_vars=True).items()}
    for name, weight in distinct.values():
        weight.data += changes[name]
    return model


def with_adapter(model: Any, adapter: str, revision: str, vocabulary: int) -> Any:
    """Adds a PEFT adapter. The embeddings take the tokenizer's size only if it was trained so."""
    from peft import PeftModel, load_peft_weights

    rows = model.config.get_text_config().vocab_size
    saved = load_peft_weights(adapter, "cpu", revision=revision) if rows > vocabulary else {}
    if rows < vocabulary or any(vocabulary in weight.shape for weight in saved.values()):
        is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
        with nullcontext() if is_tied else without_tying(model):
            model.resize_token_embeddings(vocabulary)
    return PeftModel.from_pretrained(model, adapter, revision=revision)
