"""The `tree` path: every shared token is computed once, and no token is padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import Tensor

from model_adapters.architectures import attention_routed
from model_adapters.engine.attention import TreeWalk, attend
from model_adapters.engine.logits import read_logits, scored_rows
from model_adapters.engine.prefix_tree import Pass, cut_into_passes
from model_adapters.engine.sequences import Likelihood, Tally, TokenSequence
from model_adapters.engine.shortcuts import Shortcuts
from model_adapters.engine.sizing import PassSize

PassHook = Callable[[TreeWalk], AbstractContextManager[object]]
"""Makes a `with` block for the pass that a walk is in, which may hook the model or observe it.

What it needs in a later pass goes into the walk's `carried`, since a walk starts anew when memory
runs out. The last block's feed-forward layer runs only on the rows that are read.
"""


def score_tree(
    model: Any,
    sequences: Iterable[TokenSequence],
    size: PassSize,
    hooks: Sequence[PassHook] = (),
) -> Iterator[Likelihood]:
    """Yields each sequence's result soon after its last pass has run."""
    walk, shortcuts, tally = TreeWalk(model), Shortcuts(model), Tally()

    @torch.no_grad()
    def run(current: Pass) -> Tensor:
        logits = run_pass(model, walk, shortcuts, current, hooks)
        return read_logits(logits, current.reads) if current.reads else torch.empty(2, 0)

    def collect(done: Pass, values: Tensor) -> Iterator[Likelihood]:
        tally.add(done.reads, *values.tolist())
        return tally.close(done.finished)

    # A pass is collected only once the next is tokenised, which a GPU need not wait for.
    running: tuple[Pass, Tensor] | None = None
    for current in cut_into_passes(sequences, size.pack, size.batch):
        yield from collect(*running) if running else ()
        running = (current, run(current))
    yield from collect(*running) if running else ()


def run_pass(
    model: Any,
    walk: TreeWalk,
    shortcuts: Shortcuts,
    current: Pass,
    hooks: Sequence[PassHook],
) -> Iterable[Tensor]:
    """Calls the model on one pass. Gives the logits of its `scored_rows`, some rows at a time."""
    scored = scored_rows(current.reads)
    tokens, positions, rows = (
        torch.tensor(values, dtype=torch.long, device=model.device)
        for values in (current.tokens, current.positions, scored)
    )
    with (
        walk.over(current),
        attention_routed(model, attend),
        shortcuts.for_rows(rows),
        ExitStack() as stack,
    ):
        for patch, patched in current.patched.items():
            stack.enter_context(patch(patched))
        for hook in hooks:
            stack.enter_context(hook(walk))
        output = model(
            input_ids=tokens[None],
            position_ids=positions[None],
            # Without a mask, transformers takes a jump in the positions for a new text.
            attention_mask=torch.ones_like(tokens)[None],
            use_cache=False,
            # A tensor cannot index the states on a later device. A list makes the host wait.
            logits_to_keep=scored if walk.spans_devices else rows,
        ).logits[0]
    if not current.reads:
        return ()
    if len(output) != len(rows):  # the model ignored logits_to_keep
        output = output[rows.to(output.device)]
    return shortcuts.logits(output)
