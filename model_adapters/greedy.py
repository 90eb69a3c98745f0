"""`hf`'s rules for a greedy request: how its context is cut, when it stops, and what text it gives.

They follow `HFLM.generate_until` at a batch size of 1.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
)

from icl_tasks.harness.greedy import beyond_greedy


class GreedyRules:
    """The rules of `lm`, an `HFLM`, for the requests that have these `gen_kwargs`."""

    def __init__(self, lm: Any, gen_kwargs: dict[str, Any]) -> None:
        self._lm = lm
        asked: dict[str, Any] = dict(normalize_gen_kwargs(gen_kwargs, lm.max_gen_toks))
        # hf gives generate() a max_length in place of the model's, but max_new_tokens overrules it.
        settings = lm.model.generation_config.to_diff_dict() | {"max_length": None} | asked
        overruling = settings.get("max_new_tokens")
        self.limit: int = asked["max_gen_toks"] if overruling is None else overruling
        self.context_limit: int = lm.max_length - asked["max_gen_toks"]
        self.obstacle = _obstacle(settings, asked)
        """Why the requests need more than greedy search, if they do."""
        if asked.get("max_length"):
            self.obstacle = f"max_length={asked['max_length']!r} in the gen_kwargs"
        if min(self.limit, self.context_limit) < 1:
            self.obstacle = "max_gen_toks leaves no room for the answer or for the context"

        self._end_tokens = set(np.ravel(np.array(settings.get("eos_token_id"))).tolist())
        end = lm.tok_decode(lm.eot_token_id, skip_special_tokens=False)
        self._until = handle_stop_sequences(asked["until"], eos=end)
        self._looks_back = {
            stop: len(lm.tokenizer.encode(stop, add_special_tokens=False)) + 2
            for stop in self._until
        }

    def stops(self, written: list[int]) -> bool:
        """Whether generation ends here. Like `hf`, it seeks a string in the last tokens only."""
        return written[-1] in self._end_tokens or any(
            stop in self._lm.tokenizer.decode(written[-count:])
            for stop, count in self._looks_back.items()
        )

    def text(self, written: list[int]) -> str:
        """The answer: what follows any thinking, up to the first stop string."""
        think_end = self._lm.think_end_token
        if not isinstance(think_end, int):
            return postprocess_generated_text(self._lm.tok_decode(written), self._until, think_end)
        start = max((i + 1 for i, token in enumerate(written) if token == think_end), default=0)
        answer = self._lm.tok_decode(written[start:]).lstrip()
        return postprocess_generated_text(answer, self._until, None)


def _obstacle(settings: Mapping[str, Any], asked: Mapping[str, Any]) -> str | None:
    for name in beyond_greedy(settings):
        source = "gen_kwargs" if name in asked else "model's generation_config"
        return f"{name}={settings[name]!r} in the {source}"
    return None
