"""Generates greedy texts on the engine, by `hf`'s rules. `lm` is a `SharedPrefixLM`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
)

from icl_tasks.errors import IclError
from icl_tasks.harness.greedy import beyond_greedy
from icl_tasks.harness.piecewise import Piecewise
from icl_tasks.protocol.intervention import Masker
from model_adapters.architectures import length_limit, why_own_generation
from model_adapters.engine.generation import Completion, TokenPrompt, generate
from model_adapters.engine.routing import TRIAL_TEXT, listed_route
from model_adapters.engine.sequences import NO_MASK
from model_adapters.engine.sizing import shrinking
from model_adapters.scoring import route_after_trial

_Unshared = Callable[[str], None]
"""Is told why some requests are left to `hf`."""


class _Rules:
    """How `HFLM.generate_until` at a batch size of 1 cuts, stops and decodes under `gen_kwargs`."""

    def __init__(self, lm: Any, gen_kwargs: dict[str, Any]) -> None:
        self._lm = lm
        asked: dict[str, Any] = dict(normalize_gen_kwargs(gen_kwargs, lm.max_gen_toks))
        # hf gives generate() a max_length in place of the model's, but max_new_tokens overrules it.
        settings = lm.model.generation_config.to_diff_dict() | {"max_length": None} | asked
        overruling = settings.get("max_new_tokens")
        self.limit: int = asked["max_gen_toks"] if overruling is None else overruling
        self.context_limit: int = lm.max_length - asked["max_gen_toks"]
        self.obstacle = None
        """Why the requests need more than greedy search, if they do."""
        if min(self.limit, self.context_limit) < 1:
            self.obstacle = "max_gen_toks leaves no room for the answer or for the context"
        elif names := ["max_length"] if asked.get("max_length") else beyond_greedy(settings):
            source = "gen_kwargs" if names[0] in asked else "model's generation_config"
            self.obstacle = f"{names[0]}={settings[names[0]]!r} in the {source}"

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


class _GreedyRequest(NamedTuple):
    """A context under its rules, and the places of the requests that ask for just that."""

    context: str
    rules: _Rules
    masker: Masker | None
    places: list[int]


def greedy_texts(lm: Any, requests: Sequence[Instance], title: str | None) -> dict[int, str]:
    """Gives the texts by their requests' places. One that the engine cannot reproduce has none."""
    texts: dict[int, str] = {}
    maskers = list(map(lm.masker, requests))

    def unshared(reason: str) -> None:
        if any(maskers):
            raise IclError(
                f"Attention is knocked out only on the shared path, which cannot generate here: "
                f"{reason}. Use the direct method, or choose another model."
            )
        lm.say(f"generates on hf's unshared path: {reason}")

    greedy = _greedy_requests(lm, requests, maskers, unshared)
    total = sum(len(request.places) for request in greedy)
    with lm.computing(title if greedy else None, total) as bar:
        for key, written in _completions(lm, greedy, unshared):
            _, rules, _, places = greedy[key]
            text = rules.text(written)
            lm.cache_hook.add_partial("generate_until", requests[places[0]].args, text)
            texts |= dict.fromkeys(places, text)
            bar.update(len(places))
    return texts


def _greedy_requests(
    lm: Any, requests: Sequence[Instance], maskers: Sequence[Masker | None], unshared: _Unshared
) -> list[_GreedyRequest]:
    """The distinct requests that need only greedy search, in the order of their prefix tree."""
    causal = lm.backend == "causal"
    if reason := why_own_generation(lm.model) if causal else "it is an encoder-decoder":
        unshared(reason)
        return []
    rules: dict[str, _Rules] = {}
    places: defaultdict[tuple[str, str, Masker | None], list[int]] = defaultdict(list)
    for place, (context, gen_kwargs) in enumerate(request.args for request in requests):
        if (kind := repr(gen_kwargs)) not in rules:
            rules[kind] = _Rules(lm, gen_kwargs)
        if obstacle := rules[kind].obstacle:
            unshared(obstacle)
        else:
            places[context, kind, maskers[place]].append(place)
    return [
        _GreedyRequest(context, rules[kind], masker, same)
        for (context, kind, masker), same in sorted(places.items(), key=lambda item: item[0][:2])
    ]


def _completions(
    lm: Any, greedy: Sequence[_GreedyRequest], unshared: _Unshared
) -> Iterator[Completion]:
    """Yields, in any order, the completions of those requests that the engine can take."""

    def encode_whole(context: str) -> Any:
        tokens, _ = lm.tok_batch_encode([context], truncation=bool(lm.truncation))
        return tokens[0].tolist()

    encode = encode_whole if lm.truncation else Piecewise(lm.tokenizer, encode_whole)
    left, limit = set(range(len(greedy))), length_limit(lm.model)

    def prompts(keys: Sequence[int]) -> Iterator[TokenPrompt]:
        for key in keys:
            context, rules, masker, _ = greedy[key]
            tokens = encode(context)
            if len(tokens) > rules.context_limit:
                tokens = tokens[-rules.context_limit :]
                lm.say(f"cuts long contexts to their last {len(tokens)} tokens, as hf does")
            if not tokens:
                unshared("a context has no tokens")
            elif len(tokens) + rules.limit - 1 > limit.tokens:
                unshared(limit.reason)
            else:
                mask = masker(context, tokens) if masker else NO_MASK
                yield TokenPrompt(key, tokens, rules.limit, rules.stops, mask)

    longest_first = sorted(left, key=lambda key: -len(greedy[key].context))
    if (longest := next(prompts(longest_first), None)) is None:
        return
    length = len(longest.tokens) + longest.limit
    if not (route := listed_route(lm.model)):  # the trial is as long as the prompt may get
        text = lm.tok_encode(TRIAL_TEXT, add_special_tokens=False)
        tokens = islice(chain(longest.tokens, cycle(text)), min(length, lm.max_length))
        route = route_after_trial(lm, list(tokens))
    if not route.walks:
        unshared(route.reason)
        return
    size = lm.pass_size(length, copies_cache=False)
    for key, written in shrinking(lambda now: generate(lm.model, prompts(sorted(left)), now), size):
        left.remove(key)
        yield key, written
