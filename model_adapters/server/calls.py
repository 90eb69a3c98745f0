"""The calls that give log-likelihoods, and how their answers are read.

Each kind makes the calls for sequences that have one context. An answer is read as a `Likelihood`
for each scored token. One that lacks what was asked for raises a `LookupError`, a `TypeError` or a
`ValueError`, so that a server which ignores a field gives no number.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from icl_tasks.errors import IclError
from icl_tasks.harness.api_calls import ABORTED, Body, CallError
from icl_tasks.protocol.tokens import Tokens
from model_adapters.engine.sequences import Likelihood, TokenSequence
from model_adapters.server.discovery import Served

COMPLETIONS = "/v1/completions"
GREEDY = {
    "temperature": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "watermarking": False,
}
"""What a call has to state, since a server has defaults of its own, and those of the model."""

_CLAMPED = -9999  # what vLLM sends in place of minus infinity
_BEST_RANGE = (-14, 1e-3)  # of the likeliest token's log-probability, among up to a million


class Call(NamedTuple):
    """One request to the server. `read` turns its answer into what it was for."""

    path: str
    body: Body
    prompt: Sequence[int]
    read: Callable[[Any], Any]


Kind = Callable[[Served, Sequence[TokenSequence]], Iterator[Call]]


def next_token(served: Served, group: Sequence[TokenSequence]) -> Iterator[Call]:
    """vLLM's `logprob_token_ids`: a call for each inner node of the continuations' token tree."""
    context = tuple(group[0].tokens[: -group[0].count])
    nodes = defaultdict(list)
    for sequence in group:
        scored = tuple(sequence.tokens[-sequence.count :])
        for depth, token in enumerate(scored):
            nodes[scored[:depth]].append((sequence.key, token))

    def read(targets: list[tuple[int, int]], length: int, answer: Any) -> list[Likelihood]:
        (top,) = _choice(answer, length)["logprobs"]["top_logprobs"]
        return [_likelihood(key, top[f"token_id:{token}"], top.values()) for key, token in targets]

    for path, targets in nodes.items():
        prompt, wanted = context + path, sorted({token for _, token in targets})
        fields = {"logprob_token_ids": wanted, "return_tokens_as_token_ids": True}
        body = _completion(served, prompt) | fields
        yield Call(COMPLETIONS, body, prompt, partial(read, targets, len(prompt)))


def _for_each(make: Callable[[Served, int, Tokens, int], Call]) -> Kind:
    """Makes a call for each sequence, from its key, its tokens and the length of its context."""
    return lambda served, group: (
        make(served, each.key, tuple(each.tokens), len(each.tokens) - each.count) for each in group
    )


@_for_each
def vllm_continuation(served: Served, key: int, prompt: Tokens, start: int) -> Call:
    """vLLM's `prompt_logprob_start`, with which the context may come from the cache."""

    def read(answer: Any) -> list[Likelihood]:
        _choice(answer, len(prompt))
        rows = answer["prompt_logprobs"]
        if any(rows[:start]):  # such a server leaves the rows of cached tokens uncomputed
            raise ValueError
        tops = ({int(token): entry["logprob"] for token, entry in r.items()} for r in rows[start:])
        pairs = zip(prompt[start:], tops, strict=True)
        return [_likelihood(key, top[token], top.values()) for token, top in pairs]

    sampling = GREEDY | {"max_tokens": 1, "prompt_logprobs": 1, "detokenize": False}
    sampling |= {"prompt_logprob_start": start - 1, "skip_reading_prefix_cache": False}
    body = {"model": served.name, "token_ids": prompt, "sampling_params": sampling}
    return Call("/inference/v1/generate", body, prompt, read)


@_for_each
def sglang_continuation(served: Served, key: int, prompt: Tokens, start: int) -> Call:
    """SGLang's `logprob_start_len`, with which the context may come from the cache."""

    def read(answer: Any) -> list[Likelihood]:
        info = answer["meta_info"]
        _check_finished((info["finish_reason"] or {}).get("type"))
        rows, tops = info["input_token_logprobs"][1:], info["input_top_logprobs"][1:]
        # It reports the last token of the vocabulary as 0.
        if any(row[1] not in (token, 0) for row, token in zip(rows, prompt[start:], strict=True)):
            raise ValueError
        return [_likelihood(key, row[0], [top[0][0]]) for row, top in zip(rows, tops, strict=True)]

    sampling = {"max_new_tokens": 1, "temperature": 0.0}
    body: Body = {"input_ids": prompt, "lora_path": served.adapter, "sampling_params": sampling}
    body |= {"return_logprob": True, "logprob_start_len": start - 1, "top_logprobs_num": 1}
    return Call("/generate", body, prompt, read)


@_for_each
def echo(served: Served, key: int, prompt: Tokens, start: int) -> Call:
    """OpenAI's `echo`, for which the whole prompt is computed."""

    def read(answer: Any) -> list[Likelihood]:
        logprobs = _choice(answer, len(prompt))["logprobs"]
        values, tops = logprobs["token_logprobs"], logprobs["top_logprobs"]
        return [_likelihood(key, values[i], tops[i].values()) for i in range(start, len(prompt))]

    return Call(COMPLETIONS, _completion(served, prompt) | {"echo": True}, prompt, read)


def _completion(served: Served, prompt: Sequence[int]) -> Body:
    return GREEDY | {"model": served.name, "prompt": prompt, "max_tokens": 1, "logprobs": 1}


def _choice(answer: Any, length: int) -> Any:
    """The one choice of an answer to a prompt of `length` tokens."""
    (choice,) = answer["choices"]
    _check_finished(choice.get("finish_reason"))
    if (read := (answer.get("usage") or {}).get("prompt_tokens") or length) != length:
        raise IclError(
            f"The server read {read} tokens of a prompt of {length}, so it cuts prompts or adds to "
            "them. Turn that off on the server, or lower max_length in --model_args."
        )
    return choice


def _check_finished(reason: str | None) -> None:
    if reason in ("abort", "error"):
        raise CallError(ABORTED)


def _likelihood(key: int, logprob: float | None, top: Iterable[float]) -> Likelihood:
    """Judges a token. `top` has the log-probability of the likeliest token in its place."""
    if logprob is None or not logprob > _CLAMPED:
        raise IclError(
            f"The server gave a token the log-probability {logprob}, which stands for NaN or minus "
            "infinity. Half precision can overflow: serve the model in bfloat16 or float32, and "
            "without logits processors."
        )
    best = max(top)
    if not _BEST_RANGE[0] < best < _BEST_RANGE[1]:
        raise IclError(
            f"The server gave its likeliest token {best:.3g}, which is no log-probability. Start "
            "it without --logprobs-mode, which can make it send logits."
        )
    return Likelihood(key, logprob, logprob >= best)
