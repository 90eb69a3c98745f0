"""The dual form of Dai et al. 2023, section 3: linear attention and gradient descent are one sum.

Each matrix has a row for each token or training example.
"""

from dataclasses import dataclass

import numpy as np

from icl_tasks.protocol.metrics import Values


@dataclass(frozen=True)
class SplitHead:
    """A head without softmax, as a linear map of the query vector."""

    w_zsl: Values
    """What the query's own tokens give."""
    delta_w_icl: Values
    """What the demonstrations add."""

    def __call__(self, query: Values) -> Values:
        return np.asarray((self.w_zsl + self.delta_w_icl) @ query)


def linear_attention(values: Values, keys: Values, query: Values) -> Values:
    """The values, each weighted by its key's product with the query."""
    return np.asarray((keys @ query) @ values)


def split_head(values: Values, keys: Values, demonstration_tokens: int) -> SplitHead:
    """The demonstrations' tokens come first. Each part sums value ⊗ key over its tokens."""
    shown, asked = slice(demonstration_tokens), slice(demonstration_tokens, None)
    return SplitHead(values[asked].T @ keys[asked], values[shown].T @ keys[shown])


def after_descent(weights: Values, inputs: Values, errors: Values, query: Values) -> Values:
    """A linear layer's output after gradient steps, without changing its weights.

    An error is minus the learning rate times the loss's gradient at the layer's output. The steps
    act as attention whose values are the errors and whose keys are the training inputs.
    """
    return np.asarray(weights @ query + linear_attention(errors, inputs, query))
