"""The steps of loading a model that `hf` lacks, or in which it would change the weights."""

import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import transformers
from accelerate import PartialState

from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError

PATIENCE = timedelta(weeks=52)  # hf's own: one process may wait long for another
_UNTRAINED_SEED = 0


def join_cpu_processes(device: object) -> None:
    """Joins the launched CPU processes, if there are several. Call it before any `Accelerator`.

    accelerate splits the work among them only when it is told that they are CPUs.
    """
    on_cpu = device == "cpu" or not torch.accelerator.is_available()
    if on_cpu and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        PartialState(cpu=True, timeout=PATIENCE)


def auto_class(config: Any, chosen: Any) -> Any:
    """The class that loads the model. `AutoModelForCausalLM` lacks wrappers such as `mistral3`."""
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    is_wrapper = not is_causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if chosen is transformers.AutoModelForCausalLM and is_wrapper and not config.is_encoder_decoder:
        return chosen if hasattr(config, "auto_map") else transformers.AutoModelForImageTextToText
    return chosen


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
    saved = load_peft_weights(adapter, "cpu", revision=revision)
    is_cut = rows > vocabulary and any(vocabulary in weight.shape for weight in saved.values())
    if rows < vocabulary or is_cut:
        is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
        with nullcontext() if is_tied else without_tying(model):
            model.resize_token_embeddings(vocabulary)
    # Qwen3.5 is trained inside its multimodal wrapper, and loaded without it.
    in_wrapper = any(".language_model." in name for name in saved)
    is_bare = not any("language_model" in name for name, _ in model.named_modules())
    names = {r"^model\.language_model\.": "model."} if in_wrapper and is_bare else None
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys", UserWarning)
        try:
            return PeftModel.from_pretrained(model, adapter, revision=revision, key_mapping=names)
        except UserWarning as missing:
            raise IclError(
                f"The adapter {adapter} lacks weights for layers that it names in this model. "
                "Merge it into the model that it was trained on, and name that as pretrained."
            ) from missing


@torch.no_grad()
def reinitialise(model: Any) -> None:
    """Draws all weights anew, by the architecture's own rule, as Deutch et al.'s control.

    Each process draws the same. It is for good, since to undo it would take a copy of the model.
    """
    if not any(weight.is_meta or not weight.is_floating_point() for weight in model.parameters()):
        stored = model.state_dict(keep_vars=True).values()  # with buffers, such as Gemma 4's scales
        weights = [weight for weight in stored if weight.is_floating_point()]
        for weight in weights:
            weight.fill_(torch.nan)  # so that one which the rule passes over cannot stay trained
        for part in (*model.modules(), *weights):
            part._is_hf_initialized = False
        with torch.random.fork_rng(range(torch.accelerator.device_count())):
            torch.manual_seed(_UNTRAINED_SEED)
            model.initialize_weights()
        if not any(weight.isnan().any() for weight in weights):
            return
    raise IclError(
        "untrained=True cannot draw all of this model's weights anew. Load it without "
        "quantisation, offloading or an adapter, or save a model made by from_config and name it."
    )
