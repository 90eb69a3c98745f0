"""Joins the engine's generation to the harness. What it cannot reproduce takes `hf`'s path."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

import torch
from lm_eval.api.instance import Instance

from icl_tasks.harness.piecewise import Piecewise
from icl_tasks.progress import progress
from icl_tasks.protocol.generation import Generation
from model_adapters.architectures import length_limit, why_own_generation
from model_adapters.cache_guard import claim_generation
from model_adapters.engine.generation import Completion, TokenPrompt, generate
from model_adapters.engine.routing import TRIAL_TEXT, listed_route, tried_route
from model_adapters.engine.sizing import PassSize, choose_size, shrinking
from model_adapters.engine_lm import EngineLM
from model_adapters.greedy import GreedyRules


class _GreedyRequest(NamedTuple):
    """A context under its rules, and the places of the requests that ask for just that."""

    context: str
    rules: GreedyRules
    places: list[int]


class GeneratingLM(EngineLM):
    """Adds a `generate_until` that runs greedy requests on the engine."""

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        if self.cache_hook.dbdict is not None and not all(map(_is_self_contained, requests)):
            claim_generation(self.cache_hook.dbdict, self)
        texts: dict[int, str] = {}
        precision: Any = self.mixed_precision_dtype
        greedy = self._greedy_requests(requests)
        total = sum(len(request.places) for request in greedy)
        title = self.title("Generating" if greedy and not disable_tqdm else None)
        with (
            progress(title, total=total) as bar,
            torch.autocast(self.device.type, dtype=precision, enabled=precision is not None),
        ):
            for key, written in self._generate(greedy):
                _, rules, places = greedy[key]
                text = rules.text(written)
                self.cache_hook.add_partial("generate_until", requests[places[0]].args, text)
                texts |= dict.fromkeys(places, text)
                bar.update(len(places))
        if rest := [place for place in range(len(requests)) if place not in texts]:
            plain = super().generate_until([requests[place] for place in rest], disable_tqdm)
            texts |= zip(rest, plain, strict=True)
        return [texts[place] for place in range(len(requests))]

    def _greedy_requests(self, requests: list[Instance]) -> list[_GreedyRequest]:
        """The distinct requests that need only greedy search, in the order of their prefix tree."""
        causal = self.backend == "causal"
        if reason := why_own_generation(self.model) if causal else "it is an encoder-decoder":
            self._say_unshared(reason)
            return []
        rules: dict[str, GreedyRules] = {}
        places: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for place, (context, gen_kwargs) in enumerate(request.args for request in requests):
            if (kind := repr(gen_kwargs)) not in rules:
                rules[kind] = GreedyRules(self, gen_kwargs)
            if obstacle := rules[kind].obstacle:
                self._say_unshared(obstacle)
            else:
                places[context, kind].append(place)
        return [
            _GreedyRequest(context, rules[kind], same)
            for (context, kind), same in sorted(places.items())
        ]

    def _generate(self, greedy: Sequence[_GreedyRequest]) -> Iterator[Completion]:
        """Yields, in any order, the completions of those requests that the engine can take."""
        encode = self._encode if self.truncation else Piecewise(self.tokenizer, self._encode)
        left, limit = set(range(len(greedy))), length_limit(self.model)

        def prompts(keys: Sequence[int]) -> Iterator[TokenPrompt]:
            for key in keys:
                context, rules, _ = greedy[key]
                tokens = encode(context)
                if len(tokens) > rules.context_limit:
                    tokens = tokens[-rules.context_limit :]
                    self._say(f"cuts long contexts to their last {len(tokens)} tokens, as hf does")
                if not tokens:
                    self._say_unshared("a context has no tokens")
                elif limit and len(tokens) + rules.limit - 1 > limit.tokens:
                    self._say_unshared(limit.reason)
                else:
                    yield TokenPrompt(key, tokens, rules.limit, rules.stops)

        def generate_rest(size: PassSize) -> Iterator[Completion]:
            for completion in generate(self.model, prompts(sorted(left)), size):
                left.remove(completion.key)
                yield completion

        longest_first = sorted(left, key=lambda key: -len(greedy[key].context))
        if (longest := next(prompts(longest_first), None)) is None:
            return
        if reason := self._why_no_tree(longest):
            self._say_unshared(reason)
            return
        length = len(longest.tokens) + longest.limit
        size = choose_size(self.model, self._size_arguments(), length, copies_cache=False)
        yield from shrinking(generate_rest, size)

    def _encode(self, context: str) -> list[int]:
        tokens, _ = self.tok_batch_encode([context], truncation=bool(self.truncation))
        return tokens[0].tolist()

    def _why_no_tree(self, longest: TokenPrompt) -> str | None:
        """Why the model cannot run a tree, if so. A trial is as long as the prompt may get."""
        if not (route := listed_route(self.model)):
            text = self.tok_encode(TRIAL_TEXT, add_special_tokens=False)
            length = min(len(longest.tokens) + longest.limit, self.max_length)
            tokens = list(islice(chain(longest.tokens, cycle(text)), length))
            route = tried_route(self.model, tokens, text)
        return None if route.path == "tree" else route.reason

    def _say_unshared(self, reason: str) -> None:
        self._say(f"generates on hf's unshared path: {reason}")


def _is_self_contained(request: Instance) -> bool:
    """Whether one of our tasks has set the back end's own rules aside for it."""
    is_ours = isinstance(getattr(request, "request", None), Generation)
    return is_ours and "eos_token_id" in request.args[1]
