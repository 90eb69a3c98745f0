"""Gets finished replies from a back end that runs the model itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from icl_tasks.attributes import replaced
from icl_tasks.harness.greedy import to_turn_off
from icl_tasks.protocol.generation import Generation, more_room
from icl_tasks.protocol.replies import Reply

Generate = Callable[[list[Any]], Sequence[Any]]
"""A back end's `generate_until`."""


def local_replies(lm: Any, generate: Generate, instances: Sequence[Any]) -> list[Reply]:
    """Answers one task's requests greedily. A thought that is cut off gets more room."""
    requests: list[Generation] = [instance.request for instance in instances]
    writing = requests[0].writing.for_back_end(lm)
    replies: dict[int, Reply] = {}
    rooms = {place: request.continuation_tokens for place, request in enumerate(requests)}
    with _plain_decoding(lm, writing.in_chat) as settings:
        while rooms:
            asked = [_with(instances[i], settings | {"max_gen_toks": n}) for i, n in rooms.items()]
            texts = zip(rooms, generate(asked), strict=True)
            replies |= {place: writing.reply(text) for place, text in texts}
            larger = {i: min(more_room(n), requests[i].most_room) for i, n in rooms.items()}
            rooms = {i: n for i, n in larger.items() if replies[i].unanswered and n > rooms[i]}
    return [replies[place] for place in range(len(instances))]


def _with(instance: Any, settings: dict[str, Any]) -> Any:
    context, own = instance.args
    return replace(instance, arguments=(context, own | settings))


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
