"""The weights that twins start from."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from icl_tasks.errors import IclError, brief
from model_adapters.moattn.training.recipe import Recipe

_DROPOUTS = {"gpt2": ("embd_pdrop", "attn_pdrop", "resid_pdrop"), "llama": ("attention_dropout",)}


def initial_model(recipe: Recipe, tokenizer: Any, seed: int) -> Any:
    """Draws or loads the plain model from which all twins of a seed start."""
    torch.manual_seed(seed)
    if recipe.pretrained:
        return _pretrained(recipe.pretrained, recipe, len(tokenizer))
    family = str(recipe.family)
    of_gpt2 = {"n_inner": recipe.feed_forward, "activation_function": "gelu_pytorch_tanh"}
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=recipe.width,
        num_hidden_layers=recipe.layers,
        num_attention_heads=recipe.heads,
        max_position_embeddings=recipe.window,
        tie_word_embeddings=True,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        **(of_gpt2 if family == "gpt2" else {"intermediate_size": recipe.feed_forward}),
        **dict.fromkeys(_DROPOUTS[family], recipe.dropout),
    )
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def check_pretrained(name: str, window: int) -> Any:
    """Refuses a model that twins cannot start from, and returns the config of one that they can."""
    try:
        config = AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise IclError(f"No model was found at {name!r} ({brief(error)}). Check it.") from None
    if config.model_type not in _DROPOUTS:
        raise IclError(
            f"{name} is of the type {config.model_type}. Twins start from a plain model of the "
            f"type {' or '.join(_DROPOUTS)}."
        )
    if (most := config.max_position_embeddings) < window:
        raise IclError(f"{name} has {most} positions. Lower window from {window} to that.")
    return config


def _pretrained(name: str, recipe: Recipe, vocabulary: int) -> Any:
    config = check_pretrained(name, recipe.window)
    if vocabulary > config.vocab_size:
        raise IclError(
            f"{name} has a tokenizer of {vocabulary:,} tokens and embeddings for "
            f"{config.vocab_size:,}. Save the model with its own tokenizer."
        )
    config.update(dict.fromkeys(_DROPOUTS[config.model_type], recipe.dropout))
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # each format of weights has errors of its own
        raise IclError(f"Cannot load the weights of {name} ({brief(error)}). Check them.") from None
    model, report = loaded
    if missing := report["missing_keys"]:
        raise IclError(
            f"{name} lacks {min(missing)}, which would start from random numbers. Name a whole "
            "language model."
        )
    return model


def load(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
