"""Deutch et al.'s control: a model of the same shape that has learnt nothing."""

from typing import Any

import torch

from icl_tasks.errors import IclError

_SEED = 0


def check_untrained(untrained: Any, pretrained: Any, arguments: dict[str, Any]) -> None:
    if type(untrained) is not bool:
        raise IclError(f"untrained must be True or False, not {untrained!r}.")
    if untrained and (not isinstance(pretrained, str) or arguments.get("peft")):
        raise IclError(
            "untrained=True overwrites the weights, so it takes neither a loaded model nor an "
            "adapter. Give pretrained a name or a folder, and leave out peft=."
        )


@torch.no_grad()
def reinitialise(model: Any) -> None:
    """Draws all weights anew, by the architecture's own rule. Each process draws the same.

    It is for good, and no `with` block, since to undo it would take a copy of the model.
    """
    if not any(weight.is_meta or not weight.is_floating_point() for weight in model.parameters()):
        for weight in model.parameters():
            weight.fill_(torch.nan)  # so that one which the rule passes over cannot stay trained
        for part in (*model.modules(), *model.parameters()):
            part._is_hf_initialized = False
        with torch.random.fork_rng(range(torch.accelerator.device_count())):
            torch.manual_seed(_SEED)
            model.initialize_weights()
        if not any(weight.isnan().any() for weight in model.parameters()):
            return
    raise IclError(
        "untrained=True cannot draw all of this model's weights anew. Load it without "
        "quantisation, offloading or an adapter, or save a model made by from_config and name it."
    )
