"""Records what attention does at each query's last token, during the walk that scores it.

Only those tokens' rows of the attention matrix are formed, and no score is changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from icl_tasks.protocol.tokens import Tokens
from model_adapters.engine.attention import TreeWalk
from model_adapters.interventions import hidden_states, hooked
from model_adapters.parts import find_attention, mask_rules
from model_adapters.tracing import additive_mask, attention_scores, watch_attention


class Recorded(NamedTuple):
    """The tensors of `icl_tasks.experiments.dual.log.Activations`, on the CPU."""

    h: Tensor
    m: Tensor
    to_demos: Tensor


class Recorder:
    """A `PassHook` that fills `recorded` with the activations at `spans`, both by sequence key.

    A span is the positions of a query's tokens, and `demos` are those of the demonstrations'. Or
    else `trained` has the demonstrations' query vectors, as a matrix for each layer.
    """

    def __init__(
        self,
        model: Any,
        spans: Mapping[int, range],
        demos: Sequence[int] = (),
        trained: Sequence[Tensor] = (),
    ) -> None:
        self.recorded: dict[int, Recorded] = {}
        self._rules, self._device = mask_rules(model), model.device
        self._attentions = [attention.module for attention in find_attention(model).values()]
        self._spans, self._trained = spans, trained
        self._demos = torch.tensor(demos, dtype=torch.long)

    @contextmanager
    def __call__(self, walk: TreeWalk) -> Iterator[None]:
        current, last_row = walk.current, len(walk.current.tokens) - 1
        rows = {
            read.key: read.row
            for read in current.reads
            if read.key in self._spans
            and current.positions[read.row] + 1 == self._spans[read.key].stop
        }
        *paths, last_path = map(torch.from_numpy, current.paths_to([*rows.values(), last_row]))
        self._rows = torch.tensor(list(rows.values()), dtype=torch.long).to(self._device)
        self._last_path = last_path.to(self._device)
        self._kept = current.positions[0]
        self._positions = torch.tensor([*range(self._kept), *current.positions]).to(self._device)
        self._outputs: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._products: list[Tensor] = []
        walk.observers.append(partial(self._keep_scores, walk.carried[self]))
        with hooked(module.register_forward_hook(self._keep_output) for module in self._attentions):
            yield
        self._collect(dict(zip(rows, paths, strict=True)))

    def _keep_scores(
        self, path_keys: dict[int, Tensor], query: Tensor, key: Tensor, more: Mapping[str, Any]
    ) -> None:
        index, keys = len(self._scores), key[0]
        if index in path_keys:
            keys = torch.cat([path_keys[index][:, : self._kept], keys], dim=1)
        path_keys[index] = keys[:, self._last_path.to(keys.device)]
        asking = query[0][:, self._rows.to(query.device)].float()  # heads, queries, head size
        positions = self._positions
        mask = additive_mask(self._rules[index], positions[self._kept + self._rows], positions)
        with torch.autocast(query.device.type, enabled=False):
            self._scores.append(attention_scores(asking, keys, more) + mask.to(query.device))
            if self._trained:
                self._products.append(_across_heads(asking) @ self._trained[index].T)

    def _keep_output(self, _module: nn.Module, _inputs: Any, output: Any) -> None:
        states = hidden_states(output)
        self._outputs.append(states[0, self._rows.to(states.device)].float())

    def _collect(self, paths: Mapping[int, Tensor]) -> None:
        outputs, scores = _on_cpu(self._outputs), _on_cpu(self._scores)
        products = _on_cpu(self._products) if self._trained else None
        for i, (key, path) in enumerate(paths.items()):
            query, demos = path[self._spans[key].start :], path[self._demos]
            to_demos = scores[:, :, i, demos].nansum(1) if products is None else products[:, i]
            self.recorded[key] = Recorded(outputs[:, i], scores[:, :, i, query], to_demos)


@torch.no_grad()
def query_vectors(model: Any, tokens: Tokens) -> list[Tensor]:
    """Each layer's query vectors as they enter the attention product, with a row for each token."""
    by_layer: list[Tensor] = []
    watch_attention(model, tokens, lambda a: by_layer.append(_across_heads(a.query[0].float())))
    return by_layer


def _across_heads(vectors: Tensor) -> Tensor:
    return vectors.transpose(0, 1).flatten(1)


def _on_cpu(layers: Sequence[Tensor]) -> Tensor:
    """Stacks the layers. One with fewer heads than another is filled with NaN."""
    together = [layer.to(layers[0].device) for layer in layers]
    return nn.utils.rnn.pad_sequence(together, batch_first=True, padding_value=torch.nan).cpu()
