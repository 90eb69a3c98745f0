"""The `tree` path: every shared token is computed once, and no token is padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icl_tasks.attributes import replaced
from model_adapters import architectures
from model_adapters.engine.attention import TreeWalk, attend
from model_adapters.engine.fused import fused_forwards
from model_adapters.engine.logits import OutputLayer, float32_logits, read_logits, scored_rows
from model_adapters.engine.prefix_tree import Pass, cut_into_passes
from model_adapters.engine.sequences import Likelihood, Tally, TokenSequence
from model_adapters.engine.sizing import PassSize

PassHook = Callable[[TreeWalk], AbstractContextManager[object]]
"""Makes a `with` block for the pass that a walk is in, which may hook the model or observe it.

What it needs in a later pass goes into the walk's `carried`, since a walk starts anew when memory
runs out. The last block's feed-forward layer runs only on the rows that are read.
"""


def score_tree(
    model: Any, sequences: Iterable[TokenSequence], size: PassSize, hooks: Sequence[PassHook] = ()
) -> Iterator[Likelihood]:
    """Yields each sequence's result soon after its last pass has run."""
    runner, tally = PassRunner(model, TreeWalk(model, size.pack), hooks), Tally()

    def collect(done: Pass, values: Tensor) -> Iterator[Likelihood]:
        tally.add(done.reads, *values.tolist())
        return tally.close(done.finished)

    # A pass is collected only once the next is tokenised, which a GPU need not wait for.
    running: tuple[Pass, Tensor] | None = None
    for current in cut_into_passes(sequences, size.tokens):
        yield from collect(*running) if running else ()
        with torch.no_grad():
            running = (current, read_logits(runner.logits(current), current.reads))
    yield from collect(*running) if running else ()


class PassRunner:
    """Calls the model on the passes of one walk, and leaves out work that changes no score.

    Element-wise work is fused. The last feed-forward layer and the output layer run only on scored
    rows.
    """

    def __init__(self, model: Any, walk: TreeWalk, hooks: Sequence[PassHook]) -> None:
        self._model, self._walk, self._hooks = model, walk, hooks
        self._spans_devices = len({weight.device for weight in model.parameters()}) > 1
        self._last = architectures.last_feed_forward(model)
        self._forwards = fused_forwards(model)
        self._output_layer = None
        # Once it has freed a block this large, glibc keeps a layer's memory for the next layer.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
        if model.device.type == "cpu" and (head := architectures.bare_output_layer(model)):
            self._output_layer, self._forwards[head] = OutputLayer(head), lambda hidden: hidden

    def logits(self, current: Pass) -> Iterable[Tensor]:
        """The float32 logits of the pass's `scored_rows`, some rows at a time."""
        model, scored = self._model, scored_rows(current.reads)
        tokens, positions, rows = (
            torch.from_numpy(np.array(values, dtype=np.int64)).to(model.device)
            for values in (current.tokens, current.positions, scored)
        )
        on_rows = {module: partial(_on_rows, module.forward, rows) for module in self._last}
        with (
            self._walk.over(current),
            architectures.attention_routed(model, attend),
            float32_logits(model),
            ExitStack() as stack,
        ):
            for module, forward in (self._forwards | on_rows).items():
                stack.enter_context(replaced(module, "forward", forward))
            for patch, patched in current.patched.items():
                stack.enter_context(patch(patched))
            for hook in self._hooks:
                stack.enter_context(hook(self._walk))
            output = model(
                input_ids=tokens[None],
                position_ids=positions[None],
                # Without a mask, transformers takes a jump in the positions for a new text.
                attention_mask=torch.ones_like(tokens)[None],
                use_cache=False,
                # A tensor cannot index the states on a later device. A list makes the host wait.
                logits_to_keep=scored if self._spans_devices else rows,
            ).logits[0]
        if not scored:
            return ()
        if len(output) != len(rows):  # the model ignored logits_to_keep
            output = output[rows.to(output.device)]
        return self._output_layer(output) if self._output_layer else [output]


def _on_rows(forward: Callable[[Tensor], Tensor], rows: Tensor, states: Tensor) -> Tensor:
    """Runs `forward` on `rows` only. The others stay zero, since no later layer reads them."""
    # Mixtures of experts cannot run on no rows at all.
    rows = rows.to(states.device) if len(rows) else states.new_zeros(1, dtype=torch.long)
    some = forward(states.index_select(-2, rows))
    whole = some.new_zeros(*states.shape[:-1], some.shape[-1])
    return whole.index_copy_(-2, rows.to(some.device), some)
