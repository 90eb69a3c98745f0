"""Gives a task the back end that runs it, and patches how it sends our requests and reads replies.

Only that one object changes, and other tasks get the same texts and scores from it as before.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.api.model import CachingLM
from lm_eval.utils import simple_parse_args_string

from icl_tasks.errors import IclError, warn_once
from icl_tasks.harness.chat import spells_out_control_tokens
from icl_tasks.harness.greedy import local_replies
from icl_tasks.protocol.generation import ROOM_FIELDS, Generation

NO_ECHO = (
    "The server sent no log-probabilities for the prompt: it ignores `echo`, as llama.cpp and "
    "Ollama do. Use the generate method, or a server that has `echo`, such as vLLM or SGLang."
)

_USED_HERE = {"device", "max_batch_size", "token", "cache_dir", "subfolder"}
"""Arguments that an API back end ignores, and that are for the harness or for our tokenizer."""


def running_back_end() -> Any:
    """The back end of the evaluation that is calling a task, or None outside one."""
    return _of_evaluator("lm")


def running_task_index() -> dict[str, Any]:
    """The tasks that the calling evaluation has indexed, those of `--include_path` among them."""
    return getattr(_of_evaluator("task_manager"), "task_index", {})


def prepare(lm: Any, has_api_request: bool, in_chat: bool) -> None:
    """Makes the running back end ready for one of our tasks, or refuses it."""
    inner = _uncached(lm)
    check_arguments(type(inner), _model_arguments(), has_api_request)
    if in_chat and _is_stock_hf(inner) and spells_out_control_tokens(inner.tokenizer):
        raise IclError(
            "With mistral-common installed, --model hf spells out this model's control tokens as "
            "text, so its scores in a chat would be wrong. Use --model hf-icl."
        )
    adapt(lm)


def check_arguments(back_end: type, arguments: Iterable[str], has_api_request: bool) -> None:
    """Refuses what is meant for a server and would not reach one."""
    if not _is_api(back_end):
        if has_api_request:
            raise IclError(
                "icl_request is for the calls of an API back end, such as local-chat-completions, "
                "and this one would ignore it. Leave it out."
            )
        return
    makers = (vars(kind).get("__init__") for kind in back_end.__mro__)
    taken = {name for maker in filter(None, makers) for name in inspect.signature(maker).parameters}
    for name in arguments:
        if name not in (taken | _USED_HERE) - {"max_gen_toks"}:
            raise IclError(f"{name} in --model_args would not reach the server. {_instead(name)}")


def adapt(lm: Any, replies_folder: Path | None = None) -> None:
    """Has `lm` give our tasks finished replies. A server's are kept in `replies_folder`."""
    if "answers_icl_tasks" in vars(lm):
        return
    inner, generate = _uncached(lm), lm.generate_until
    if _is_stock_hf(inner):
        _check_stock_hf(inner)
    if _is_api(type(inner)):
        # Imported late, since every run of the harness imports this module.
        from icl_tasks.harness.api_calls import Caller
        from icl_tasks.harness.api_client import api_replies

        caller = getattr(inner, "caller", None) or Caller(inner)
        answer = partial(api_replies, caller, replies_folder)
        inner.parse_logprobs = partial(_checking_echo, inner.parse_logprobs)
        inner._loglikelihood_tokens = partial(_first_alone, inner._loglikelihood_tokens)
    else:
        answer = partial(local_replies, inner, generate)
    vars(lm).update(answers_icl_tasks=True, generate_until=partial(_dispatch, generate, answer))


def _of_evaluator(name: str) -> Any:
    """A variable of the harness's evaluator, which passes a task nothing of its back end."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == "lm_eval.evaluator" and name in frame.f_locals:
            return frame.f_locals[name]
    return None


def _model_arguments() -> dict[str, Any]:
    arguments = _of_evaluator("model_args") or {}
    return simple_parse_args_string(arguments) if isinstance(arguments, str) else arguments


def _uncached(lm: Any) -> Any:
    return lm.lm if isinstance(lm, CachingLM) else lm


def _is_stock_hf(lm: Any) -> bool:
    return type(lm).__name__ == "HFLM"  # by name, which spares the import of torch


def _check_stock_hf(lm: Any) -> None:
    """Refuses a model that the harness's own `hf` gets wrong, and points to `hf-icl`."""
    from icl_tasks.harness.checkpoint import is_changed_by_tying

    loaded = {name: getattr(lm, name) for name in ("revision", "peft", "delta")}
    loaded["pretrained"] = getattr(lm.pretrained, "name_or_path", lm.pretrained)
    if is_changed_by_tying(lm.config, _model_arguments() | loaded):
        raise IclError(
            "--model hf has changed this model's output layer, by tying it to the embeddings, so "
            "its scores would be wrong. Use --model hf-icl."
        )
    warn_once(
        "--model hf-icl gives the same scores as --model hf many times faster. It also avoids "
        "faults of hf, which can overwrite a model's output layer, spell out Mistral's control "
        "tokens, and run in half precision on a CPU."
    )


def _is_api(back_end: type) -> bool:
    """Whether it speaks one of the harness's APIs. By name, which spares their imports."""
    is_subclass = "LocalCompletionsAPI" in (kind.__name__ for kind in back_end.__mro__)
    steps = (getattr(back_end, step) for step in ("model_call", "parse_generations"))
    return is_subclass and all(step.__module__.startswith("lm_eval.") for step in steps)


def _instead(argument: str) -> str:
    if argument in ("max_gen_toks", *ROOM_FIELDS):
        return "Set --metadata icl_max_gen_toks=N."
    if argument.endswith("key"):
        return "Put the key in the environment, as OPENAI_API_KEY or ANTHROPIC_API_KEY."
    field = f'{{"{argument}": ...}}'
    if argument in ("enable_thinking", "chat_template_args"):
        field = '{"chat_template_kwargs": {"enable_thinking": false}}'
    return f"Leave it out, or send it in each call's body: --metadata 'icl_request={field}'."


def _dispatch(generate: Any, answer: Any, instances: list[Any], *args: Any, **kwargs: Any) -> Any:
    """Has each of our tasks' requests answered together, and other tasks' generated as before."""
    by_task = defaultdict(list)
    for instance in instances:
        is_ours = isinstance(getattr(instance, "request", None), Generation)
        by_task[instance.task_name if is_ours else None].append(instance)
    texts: dict[int, Any] = {}
    for task, group in by_task.items():
        replies = answer(group) if task else generate(group, *args, **kwargs)
        texts |= zip(map(id, group), replies, strict=True)
    return [texts[id(instance)] for instance in instances]


def _checking_echo(parse: Callable[..., Any], outputs: Any, **others: Any) -> Any:
    for output in outputs if isinstance(outputs, list) else [outputs]:
        for choice in output.get("choices", ()):
            if len((choice.get("logprobs") or {}).get("token_logprobs") or ()) <= 1:
                raise IclError(NO_ECHO)
    return parse(outputs=outputs, **others)


def _first_alone(score: Callable[..., Any], requests: list[Any], **others: Any) -> list[Any]:
    """The harness would send all concurrent requests before it lets an error through."""
    parts = filter(None, (requests[:1], requests[1:]))
    return [result for part in parts for result in score(part, **others)]
