"""Records what attention does at each query's last token, during the walk that scores it.

Only those tokens' rows of the attention matrix are formed, and no score is changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from icl_tasks.errors import IclError
from icl_tasks.protocol.dual import Tokens
from model_adapters.dual.anatomy import dissect
from model_adapters.prefix_tree import Pass
from model_adapters.sequences import Scored
from model_adapters.sizing import Size
from model_adapters.tree_attention import Rule, TreeAttention
from model_adapters.tree_scorer import score_tree


@dataclass(frozen=True)
class Probe:
    """A query's first and last position in a sequence."""

    first: int
    last: int


class Recorded(NamedTuple):
    """The tensors of `icl_tasks.analysis.dual.log.Activations`, on the CPU."""

    h: Tensor
    m: Tensor
    to_demos: Tensor


class Recorder(TreeAttention):
    """Fills `found` with the activations at `probes`. Both are by the keys of sequences.

    `demos` are the positions of the demonstrations' tokens in the sequences, or else
    `trained` has those tokens' query vectors, as a matrix for each layer.
    """

    def __init__(
        self,
        model: Any,
        probes: Mapping[int, Probe],
        found: dict[int, Recorded],
        demos: Sequence[int] = (),
        trained: Sequence[Tensor] = (),
    ) -> None:
        super().__init__(model)
        self._attentions = dissect(model).attentions
        self._probes, self._found, self._trained = probes, found, trained
        self._demos = torch.tensor(demos, dtype=torch.long)
        self._path_keys: dict[int, Tensor] = {}
        self._path_length = 0

    @contextmanager
    def over(self, current: Pass) -> Iterator[None]:
        rows = {
            read.key: read.row
            for read in current.reads
            if (probe := self._probes.get(read.key)) and current.positions[read.row] == probe.last
        }
        paths, last_path = _paths(current, self._path_length, set(rows.values()))
        self._rows = torch.tensor(list(rows.values()), dtype=torch.long).to(self._device)
        self._last_path, self._path_length = last_path.to(self._device), len(last_path)
        self._deepest = max(current.positions)
        self._outputs: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._products: list[Tensor] = []
        with ExitStack() as stack:
            for attention in self._attentions:
                stack.enter_context(attention.register_forward_hook(self._keep_output))
            stack.enter_context(super().over(current))
            yield
        self._collect({key: paths[row] for key, row in rows.items()})

    def layer(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, rule: Rule, **more: Any
    ) -> Tensor:
        self._check_window(more.get("sliding_window"))
        index, keys = len(self._scores), key[0]
        if index in self._path_keys:
            keys = torch.cat([self._path_keys[index], keys], dim=1)
        self._path_keys[index] = keys[:, self._last_path.to(keys.device)]
        asking = query[0][:, self._rows.to(query.device)].float()  # heads, probes, head size
        with torch.autocast(query.device.type, enabled=False):
            grouped = torch.unflatten(asking, 0, (len(keys), -1))
            scores = (grouped @ keys.float().mT[:, None]).flatten(0, 1) * more["scaling"]
            self._scores.append(scores)
            if self._trained:
                self._products.append(_across_heads(asking) @ self._trained[index].T)
        return super().layer(module, query, key, value, rule, **more)

    @property
    def _device(self) -> torch.device:
        return next(self._attentions[0].parameters()).device

    def _keep_output(self, _module: nn.Module, _inputs: Any, output: Sequence[Tensor]) -> None:
        self._outputs.append(output[0][0, self._rows.to(output[0].device)].float())

    def _collect(self, paths: Mapping[int, Tensor]) -> None:
        outputs, scores = _on_cpu(self._outputs), _on_cpu(self._scores)
        products = _on_cpu(self._products) if self._trained else None
        for i, (key, path) in enumerate(paths.items()):
            own, demos = path[self._probes[key].first :], path[self._demos]
            to_demos = scores[:, :, i, demos].sum(1) if products is None else products[:, i]
            self._found[key] = Recorded(outputs[:, i], scores[:, :, i, own], to_demos)

    def _check_window(self, window: int | None) -> None:
        if window and self._deepest >= window:
            raise IclError(
                f"This model's attention reaches back {window} tokens, so a query would not see "
                f"all that is recorded. Set icl_max_length={window}."
            )


class _QueryVectors(TreeAttention):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.by_layer: list[Tensor] = []

    def layer(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, rule: Rule, **more: Any
    ) -> Tensor:
        self.by_layer.append(_across_heads(query[0].float()))
        return super().layer(module, query, key, value, rule, **more)


def query_vectors(model: Any, tokens: Tokens) -> list[Tensor]:
    """For each layer, a row for each token, as it enters the attention product."""
    walk = _QueryVectors(model)
    whole = Scored(0, [*tokens, tokens[-1]], 1)  # a sequence's last token is only a target
    list(score_tree(model, [whole], Size(len(tokens), 1), lambda _: walk))
    return walk.by_layer


def _paths(current: Pass, inherited: int, rows: set[int]) -> tuple[dict[int, Tensor], Tensor]:
    """From the root to each of `rows`, and to the pass's last token.

    They index the `inherited` keys of the path on which the pass before ended, then this pass's.
    """
    path, paths = list(range(inherited)), {}
    for row, position in enumerate(current.positions):
        path[position:] = [inherited + row]
        if row in rows:
            paths[row] = torch.tensor(path)
    return paths, torch.tensor(path)


def _across_heads(vectors: Tensor) -> Tensor:
    return vectors.transpose(0, 1).flatten(1)


def _on_cpu(layers: Sequence[Tensor]) -> Tensor:
    return torch.stack([layer.to(layers[0].device) for layer in layers]).cpu()
