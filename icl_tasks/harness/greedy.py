"""Gets greedy, finished replies from a back end that runs the model itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from icl_tasks.attributes import replaced
from icl_tasks.protocol.generation import Generation, Writing, more_room
from icl_tasks.protocol.replies import Reply

Generate = Callable[[list[Any]], Sequence[Any]]
"""A back end's `generate_until`."""

_HARMLESS = frozenset(
    {
        *("until", "max_gen_toks", "max_length", "max_new_tokens", "eos_token_id"),  # they end it
        *("temperature", "top_k", "top_p", "top_h", "min_p", "typical_p"),  # for sampling only
        *("epsilon_cutoff", "eta_cutoff", "length_penalty", "early_stopping"),  # or for beams
        *("bos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache"),
        *("transformers_version", "_from_model_config"),
    }
)
"""The settings of transformers' generation that may have any value."""

_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "do_sample": (False,),
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "repetition_penalty": (1.0,),
    "no_repeat_ngram_size": (0,),
    "min_length": (0,),
    "min_new_tokens": (0,),
    "output_attentions": (False,),
    "output_hidden_states": (False,),
    "cache_implementation": ("dynamic", "static", "hybrid"),
}
"""The values, beside None, at which other settings leave greedy search as it is."""


def beyond_greedy(settings: Mapping[str, Any]) -> list[str]:
    """Names the settings that ask for more than greedy search."""
    return [
        name
        for name, value in settings.items()
        if name not in _HARMLESS and value is not None and value not in _NEUTRAL.get(name, ())
    ]


def to_turn_off(settings: Mapping[str, Any], encoder_decoder: bool) -> list[str]:
    """Names all in a model's own `generation_config` that would change a greedy reply."""
    names = [*beyond_greedy(settings), *settings.keys() & {"max_new_tokens"}]
    kept = {"do_sample", "repetition_penalty"}  # each request overrules these
    # A decoder's first token can be part of its input, as the language is for mBART.
    kept |= {"forced_bos_token_id"} if encoder_decoder else set()
    return [name for name in names if name not in kept]


def local_replies(lm: Any, generate: Generate, instances: Sequence[Any]) -> list[Reply]:
    """Answers one task's requests greedily. A reply that is cut off gets more room."""
    requests: list[Generation] = [instance.request for instance in instances]
    writing = requests[0].writing.for_back_end(lm)
    replies: dict[int, Reply] = {}
    rooms = {place: request.continuation_tokens for place, request in enumerate(requests)}
    with _plain_decoding(lm, writing.in_chat) as settings:
        while rooms:
            again = [_again(replies[i], n, writing) if replies else {} for i, n in rooms.items()]
            asked = [_with(instances[i], settings | s) for i, s in zip(rooms, again, strict=True)]
            for (i, n), text in zip(rooms.items(), generate(asked), strict=True):
                had_chance = i in replies or n >= requests[i].most_room
                replies[i] = writing.local_reply(text, n, had_chance)
                if replies[i].unanswered:
                    writing.settle(replies[i], n, is_last=n >= requests[i].most_room)
            larger = {i: min(more_room(n), requests[i].most_room) for i, n in rooms.items()}
            rooms = {i: n for i, n in larger.items() if replies[i].unanswered and n > rooms[i]}
    return [replies[place] for place in range(len(instances))]


def _again(reply: Reply, room: int, writing: Writing) -> dict[str, Any]:
    """The settings of a further try. A stop string may have ended the thought."""
    stops: dict[str, Any] = {"until": []} if writing.in_chat or reply.opens_thought else {}
    return {"max_gen_toks": room, **stops}


def _with(instance: Any, settings: dict[str, Any]) -> Any:
    context, asked = instance.args
    return replace(instance, arguments=(context, asked | settings))


@contextmanager
def _plain_decoding(lm: Any, in_chat: bool) -> Iterator[dict[str, Any]]:
    """Has the back end search greedily, and in a chat keep the reasoning and its marks.

    Yields further `gen_kwargs`, which keep such texts apart from others in a `--use_cache` file.
    """
    changes: list[tuple[Any, str, Any]] = []
    settings = {}
    if in_chat and getattr(lm, "think_end_token", None) is not None:
        changes.append((lm, "think_end_token", None))
    is_hf = hasattr(lm, "tok_decode") and hasattr(lm, "backend")
    if is_hf and (config := getattr(lm.model, "generation_config", None)):
        is_causal = lm.backend == "causal"
        changes += [(config, n, None) for n in to_turn_off(config.to_diff_dict(), not is_causal)]
        if in_chat and is_causal:
            ends = {lm.eot_token_id, *np.ravel(np.array(config.eos_token_id)).tolist()}
            changes.append((lm, "tok_decode", partial(_with_special_tokens, lm.tokenizer, ends)))
        settings = {"eos_token_id": config.eos_token_id} if changes else {}
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(replaced(*change))
        yield settings


def _with_special_tokens(tokenizer: Any, ends: set[int], tokens: Any, **_unused: Any) -> Any:
    if isinstance(tokens, list):  # a reply, and not the one token that ends it
        tokens = list(takewhile(lambda token: token not in ends, tokens))
    return tokenizer.decode(tokens, skip_special_tokens=False)
