"""Refuses the models that the harness's own `hf` gets wrong, and points to `hf-icl`."""

from typing import Any

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.tekken import spells_out_control_tokens


def is_stock_hf(lm: Any) -> bool:
    return type(lm).__name__ == "HFLM"  # by name, which spares the import of torch


def check_weights(lm: Any, arguments: dict[str, Any]) -> None:
    # Imported late, since every run of the harness imports this module.
    from icl_tasks.harness.checkpoint import is_changed_by_tying

    loaded = {name: getattr(lm, name) for name in ("revision", "peft", "delta")}
    loaded["pretrained"] = getattr(lm.pretrained, "name_or_path", lm.pretrained)
    if is_changed_by_tying(lm.config, arguments | loaded):
        raise IclError(
            "--model hf has changed this model's output layer, by tying it to the embeddings, so "
            "its scores would be wrong. Use --model hf-icl."
        )
    warn_once(
        "--model hf-icl gives the same scores as --model hf many times faster. It also avoids "
        "faults of hf, which can overwrite a model's output layer, spell out Mistral's control "
        "tokens, and run in half precision on a CPU."
    )


def check_chat(lm: Any) -> None:
    if spells_out_control_tokens(lm.tokenizer):
        raise IclError(
            "With mistral-common installed, --model hf spells out this model's control tokens as "
            "text, so its scores in a chat would be wrong. Use --model hf-icl."
        )
