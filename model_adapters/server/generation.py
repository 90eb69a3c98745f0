"""Generates the texts of other tasks than ours, by `hf`'s rules. `lm` is a `ServerLM`."""

from collections.abc import Mapping
from typing import Any

from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
)

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.api_calls import Body, CallError, read_response
from icl_tasks.harness.greedy import beyond_greedy
from icl_tasks.protocol.replies import CUT_OFF
from model_adapters.server.calls import COMPLETIONS, GREEDY, Call

_SENT = {*GREEDY, "top_k", "top_p", "min_p", "seed", "skip_special_tokens"}


def completion_body(lm: Any, prompt: Any, gen_kwargs: Mapping[str, Any]) -> Body:
    """Refuses the settings that a server would ignore."""
    asked: dict[str, Any] = dict(normalize_gen_kwargs(dict(gen_kwargs), lm.max_gen_toks))
    if asked.pop("do_sample"):
        asked.setdefault("temperature", 1.0)
    unsent = {name: value for name, value in asked.items() if name not in _SENT}
    if names := beyond_greedy(unsent) + ["max_length"] * ("max_length" in unsent):
        raise IclError(
            f"A server would ignore {names[0]} in this task's gen_kwargs. Leave it out, or use "
            "--model hf-icl."
        )
    stops = list(filter(None, handle_stop_sequences(asked["until"], lm.tokenizer.eos_token)))
    added = lm.tokenizer.added_tokens_decoder.items()
    return {
        **GREEDY,
        "model": lm.model,
        "prompt": prompt,
        "max_tokens": asked["max_gen_toks"],
        "stop": stops,
        # The server looks for a stop only after it has removed the special tokens.
        "stop_token_ids": [n for n, token in added if token.special and token.content in stops],
        "skip_special_tokens": True,
        "spaces_between_special_tokens": False,
        **{name: value for name, value in asked.items() if name in _SENT},
    }


def generation_call(lm: Any, context: str, gen_kwargs: Mapping[str, Any]) -> Call:
    """The call for one request of `generate_until`, which reads as its text."""
    tokens = lm.tok_encode(context) or [lm.prefix_token_id]
    body = completion_body(lm, tokens, gen_kwargs)
    if (most := lm.max_length - body["max_tokens"]) < 1:
        raise IclError(
            f"max_gen_toks={body['max_tokens']} leaves no room for a prompt in the window of "
            f"{lm.max_length} tokens. Lower it in --gen_kwargs, or give the server a larger window."
        )
    if len(tokens) > most:
        body["prompt"] = tokens[-most:]
        warn_once(f"server-icl cuts long contexts to their last {most} tokens, as hf does.")
    end, hidden = lm.think_end_token, []
    if lm.enable_thinking and end is None:
        raise IclError(
            "With enable_thinking=True, this task would judge the thought as the reply. Add "
            "think_end_token= to --model_args."
        )
    if isinstance(end, int):  # hf finds an id before it removes the special tokens
        added = lm.tokenizer.added_tokens_decoder.items() if body["skip_special_tokens"] else ()
        hidden = [lm.tokenizer.decode([n]) for n, token in added if token.special]
        end, body["skip_special_tokens"] = lm.tokenizer.decode([end]), False

    def read(answer: Any) -> str:
        response = read_response(answer)
        if response.unfinished == CUT_OFF:
            written = (answer.get("usage") or {}).get("completion_tokens", body["max_tokens"])
            if written < body["max_tokens"]:
                raise IclError(
                    f"The server cut a reply off after {written} of {body['max_tokens']} tokens. "
                    "Raise its limit on new tokens, or lower max_gen_toks in --gen_kwargs."
                )
        elif response.unfinished:  # another's task has no way to leave a reply out
            raise CallError(response.unfinished)
        text = response.text.split(end)[-1] if end else response.text
        for token in hidden:
            text = text.replace(token, "")
        return postprocess_generated_text(text, body["stop"], end)

    return Call(COMPLETIONS, body, body["prompt"], read)
