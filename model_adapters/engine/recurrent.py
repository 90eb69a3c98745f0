"""Takes the recurrent layers of a hybrid through the passes that its attention takes as a tree.

A *mixer* is the module of such a layer in which tokens meet. Its own code runs, on batches of runs
that start from saved states. All around it, the model sees a pass as one row of tokens.
"""

import copy
import inspect
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache

from icl_tasks.attributes import replaced
from model_adapters.architectures import forward_name
from model_adapters.engine.attention import TreeWalk
from model_adapters.engine.checkpoints import Planner, Run
from model_adapters.engine.cpu_kernels import call_mixer
from model_adapters.engine.prefix_scorer import cache_name
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.engine.sizing import PassSize, free_memory
from model_adapters.engine.slots import Store
from model_adapters.engine.tree_scorer import PassHook, score_tree

_STATES = ("conv_states", "recurrent_states")
_SHARE_OF_FREE_MEMORY = 0.125


def score_hybrid(
    model: Any, sequences: Iterable[TokenSequence], size: PassSize, hooks: Sequence[PassHook] = ()
) -> Iterator[Likelihood]:
    """`score_tree` for a model that has mixers."""
    return score_tree(model, sequences, size, [Recurrence(model, size, generating=False), *hooks])


def find_mixers(model: Any) -> dict[nn.Module, str]:
    """The modules that convolve tokens and have a layer of the cache, with their name for that."""
    return {
        module: name
        for module in model.modules()
        if hasattr(module, "layer_idx") and any(isinstance(c, nn.Conv1d) for c in module.children())
        if (name := cache_name(inspect.signature(type(module).forward).parameters))
    }


def why_no_steps(model: Any) -> str | None:
    """Why a single token may not give what it does among others, though a trial shows no gap."""
    limits = (getattr(mixer, "time_step_limit", None) for mixer in find_mixers(model))
    if any(limit and tuple(limit) != (0, math.inf) for limit in limits):
        return "given one token, its recurrent layers ignore the limit on their time step"
    return None


class Recurrence:
    """A `PassHook` for one walk, which gives each token the recurrent state of its ancestors."""

    def __init__(self, model: Any, size: PassSize, *, generating: bool) -> None:
        self._planner = Planner(size, generating=generating)
        self.mixers = [_Mixer(model, *found) for found in find_mixers(model).items()]
        self._size, self._room = size, _SHARE_OF_FREE_MEMORY * free_memory(model.device)

    def most_sequences(self) -> int:
        """How many may hold states of their own: one, until it has shown what they take."""
        if not self.mixers:
            return self._size.tokens
        each = sum(mixer.state_bytes for mixer in self.mixers)
        return int(min(self._room / each, self._size.tokens / 8)) if each else 1

    @contextmanager
    def __call__(self, walk: TreeWalk) -> Iterator[None]:
        batches = self._planner.batches(walk.current)
        indices = cache(partial(_indices, batches, self._planner))
        with ExitStack() as stack:
            for mixer in self.mixers:
                forward = partial(self._forward, mixer, indices)
                stack.enter_context(replaced(mixer.module, forward_name(mixer.module), forward))
            yield

    def _forward(self, mixer: "_Mixer", indices: Any, hidden_states: Tensor, **_: Any) -> Tensor:
        path, sources, batches = indices(hidden_states.device)
        inputs, kept = hidden_states[0], self._planner.kept
        inputs = torch.cat([mixer.inputs[:kept], inputs]) if kept else inputs
        mixer.inputs = inputs[path]
        outputs = [mixer.run(inputs, batch, self._planner.slots) for batch in batches]
        return torch.cat(outputs)[sources][None]


class _Mixer:
    """A mixer, with its inputs along the current path and its saved states."""

    def __init__(self, model: Any, module: Any, name: str) -> None:
        self.module = module
        self._call = partial(call_mixer, module, getattr(module, forward_name(module)))
        self._cache, self._cache_name = DynamicCache(config=model.config), name
        self._empty = self._begun = self._cache.layers[module.layer_idx]
        self._stores: defaultdict[tuple[str, int], Store] = defaultdict(Store)
        self.inputs = torch.empty(0)
        self.state_bytes = 0
        """The size of one state, once one has been saved."""

    def run(self, inputs: Tensor, batch: Sequence[Tensor], slots: int) -> Tensor:
        """The outputs of a batch, row after row. Kernels get copies, which they may overwrite."""
        nodes, starts, ends = batch
        layer = self._begun if len(starts) else copy.deepcopy(self._empty)
        for (kind, index), store in self._stores.items() if len(starts) else ():
            getattr(layer, kind)[index] = store.read(starts)[0].transpose(0, 1)
        self._cache.layers[self.module.layer_idx] = layer
        output = self._call(inputs[nodes], **{self._cache_name: self._cache})
        states = {(k, i): s for k in _STATES for i, s in getattr(layer, k).items() if s is not None}
        if len(ends):
            self._begun, self.state_bytes = layer, sum(s[0].nbytes for s in states.values())
        for (kind, index), state in states.items():
            getattr(layer, kind)[index] = None  # or every layer would hold on to a batch
            if len(ends):
                self._stores[kind, index].write(ends, state.transpose(0, 1)[None], slots)
        return output.flatten(0, 1)


def _indices(
    batches: Sequence[Sequence[Run]], planner: Planner, device: torch.device
) -> tuple[Tensor, Tensor, list[list[Tensor]]]:
    """The path, each row's place among all outputs, and each batch's nodes, starts and ends."""

    def tensor(values: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.array(values, dtype=np.int64)).to(device, non_blocking=True)

    sources: dict[int, int] = {}
    tensors, done = [], 0
    for runs in batches:
        width = max(len(run.nodes) for run in runs)
        for run in runs:
            sources.update(zip(run.nodes, range(done, done := done + width), strict=False))
        nodes = [run.nodes + run.nodes[-1:] * (width - len(run.nodes)) for run in runs]
        starts = [run.start for run in runs if run.start is not None]
        ends = [run.end for run in runs if run.end is not None]
        tensors.append([tensor(nodes), tensor(starts), tensor(ends)])
    rows = [sources[node] for node in range(planner.kept, max(sources) + 1)]
    return tensor(planner.path), tensor(rows), tensors
