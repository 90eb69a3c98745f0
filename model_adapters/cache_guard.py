"""Ties a `--use_cache` file to one model.

The harness keys that cache on a request's two strings alone, so it would hand one model's scores
to another.
"""

import hashlib
import json
from typing import Any

import torch

from icl_tasks.errors import IclError

_KEY = "icl-tasks:model:1"  # the last part is the version of the fingerprint
_GENERATION_KEY = "icl-tasks:generation:1"  # apart, since these settings change no score

# What a config says about where it came from, which changes no score.
_INCIDENTAL = ("_name_or_path", "transformers_version", "architectures")


def claim_cache(database: Any, lm: Any) -> None:
    """Marks an empty cache as belonging to the back end `lm`, and refuses one that does not."""
    if lm.activations:
        raise IclError(
            "A request that --use_cache answers never reaches the model, so the log in "
            f"{lm.activations} would have holes. Leave out --use_cache or activations=."
        )
    for intervention in lm.interventions:
        if intervention.why_no_cache:
            raise IclError(intervention.why_no_cache)
    hint = ", or with logits in half precision" * lm.in_half_precision
    claim_for(database, str(lm.model.name_or_path), fingerprint(lm), hint)
    if _GENERATION_KEY in database:
        claim_generation(database, lm)


def claim_for(database: Any, name: str, sha256: str, hint: str = "") -> None:
    """Marks an empty cache with a model's name and fingerprint, and refuses one with another."""
    if not database:
        database[_KEY] = {"name": name, "sha256": sha256}
        database.commit()
    owner = database.get(_KEY)
    if owner is None or owner["sha256"] != sha256:
        whose = (
            f"{owner['name']!r} with other weights or arguments{hint}"
            if owner
            else "a back end that did not record its model"
        )
        raise IclError(
            f"The cache {database.filename} holds scores of {whose}, and the harness would "
            "report them as this model's. Give --use_cache a new path."
        )


def claim_generation(database: Any, lm: Any) -> None:
    """Marks a cache with the settings under which `lm` generates, and refuses one with others.

    They are what decides a text, and is neither in a request nor in the fingerprint.
    """
    config = getattr(lm.model, "generation_config", None)
    settings = (config.to_diff_dict() if config else {}) | {
        "think_end_token": lm.think_end_token,
        "truncation": bool(lm.truncation),
        "eos_token": lm.eot_token_id,
    }
    ignored = (*_INCIDENTAL, "_from_model_config")
    ours = {name: repr(value) for name, value in settings.items() if name not in ignored}
    stored = database.setdefault(_GENERATION_KEY, ours)
    if changed := sorted({name for name, _ in ours.items() ^ stored.items()}):
        raise IclError(
            f"The cache {database.filename} holds texts that were generated with another "
            f"{', '.join(changed)}, and the harness would report them as this run's. Give "
            "--use_cache a new path."
        )


def fingerprint(lm: Any) -> str:
    """A SHA-256 of the weights, the tokenizer, and the arguments that change a score."""
    config = {k: v for k, v in lm.model.config.to_dict().items() if k not in _INCIDENTAL}
    arguments = (lm.max_length, lm.prefix_token_id, lm.softmax_dtype, lm.mixed_precision_dtype)
    adapters = [
        (layer.active_adapters, layer.disable_adapters, getattr(layer, "scaling", None))
        for layer in lm.model.modules()
        if hasattr(layer, "adapter_layer_names")  # a layer of PEFT's
    ]
    if hasattr(lm.model, "has_active_enabled_adapter"):  # prompt tuning has no such layers
        adapters.append((lm.model.active_adapter, lm.model.has_active_enabled_adapter, None))
    tokens = (sorted(lm.tokenizer.get_vocab().items()), lm.tok_encode("A text.\n"))
    described = json.dumps([config, arguments, adapters, tokens], default=str, sort_keys=True)
    digest = hashlib.sha256(described.encode())
    if lm.in_half_precision:  # a release that rounded the logits too gave other scores
        digest.update(b"float32 logits")
    if lm.interventions:
        digest.update(json.dumps(lm.describe_interventions()).encode())
    for name, weight in lm.model.named_parameters():
        digest.update(f"{name} {weight.dtype} {weight.shape}".encode())
        if weight.is_meta:  # offloaded, so only its origin can stand for it
            digest.update(f"{lm.model.name_or_path} {lm.revision}".encode())
        else:
            digest.update(weight.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
