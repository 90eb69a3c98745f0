"""The `tree` path: every shared token is computed once, and no token is padding."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from model_adapters.architectures import attention_routed
from model_adapters.logits import read_logits, scored_rows
from model_adapters.prefix_tree import Pass, cut_into_passes
from model_adapters.sequences import Result, Scored, Tally
from model_adapters.shortcuts import Shortcuts
from model_adapters.sizing import Size
from model_adapters.tree_attention import TreeAttention

Walk = Callable[[Any], TreeAttention]
"""Makes a model's attention for one walk of a tree."""


def score_tree(
    model: Any, sequences: Iterable[Scored], size: Size, walk: Walk = TreeAttention
) -> Iterator[Result]:
    """Yields each sequence's result soon after its last pass has run."""
    attention, shortcuts, tally = walk(model), Shortcuts(model), Tally()

    def collect(done: Pass, values: Tensor) -> Iterator[Result]:
        tally.add(done.reads, *values.tolist())
        return tally.close(done.finished)

    # A pass is collected only once the next is tokenised, which a GPU need not wait for.
    running: tuple[Pass, Tensor] | None = None
    for current in cut_into_passes(sequences, size.pack, size.batch):
        yield from collect(*running) if running else ()
        running = (current, _run(model, attention, shortcuts, current))
    yield from collect(*running) if running else ()


@torch.no_grad()
def _run(model: Any, attention: TreeAttention, shortcuts: Shortcuts, current: Pass) -> Tensor:
    tokens, positions, rows = (
        torch.tensor(values, dtype=torch.long, device=model.device)
        for values in (current.tokens, current.positions, scored_rows(current.reads))
    )
    with attention.over(current), attention_routed(model), shortcuts.for_rows(rows):
        output = model(
            input_ids=tokens[None],
            position_ids=positions[None],
            # Without a mask, transformers takes a jump in the positions for a new text.
            attention_mask=torch.ones_like(tokens)[None],
            use_cache=False,
            logits_to_keep=rows,
        ).logits[0]
    if not current.reads:
        return torch.empty(2, 0)
    if len(output) != len(rows):  # the model ignored logits_to_keep
        output = output[rows.to(output.device)]
    return read_logits(shortcuts.logits(output), current.reads)
