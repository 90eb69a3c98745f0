"""Asks a server what it serves, and checks that our tokenizer is its own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from icl_tasks.errors import IclError, some
from icl_tasks.harness.api_calls import Body, Caller, CallError
from icl_tasks.harness.tokenizer import find_tokenizer

SAMPLE = "Rivers carry gravel down: 1,204.5 tonnes in 2019.\n\nQ: naïve café, 河流?\nA: It's fine"
_HOW_LOADED = ("revision", "dtype", "quantization", "kv_cache_dtype", "weight_version")  # SGLang's
_UNSET = ("auto", "default")


class Served(NamedTuple):
    """A model on a server."""

    name: str
    """What calls name it by."""
    adapter: str | None
    """Its own name, if it is a LoRA adapter."""
    weights: Mapping[str, str]
    """What the server loaded, as `pretrained` and `peft` unless `name` says it, and how."""
    tokenizer: str
    window: int | None
    """The most tokens of a prompt and its reply."""
    engine: Mapping[str, str]
    """The `engine` and its `version`, as far as the server tells them."""


def find_served(caller: Caller, url: str, name: str | None) -> Served:
    """Describes the model `name`, or else the only one."""
    cards = caller.send(f"{url}/v1/models", None, lambda a: {c["id"]: c for c in a["data"]})
    if name is None and len(cards) == 1:
        (name,) = cards
    if name is None or name not in cards:  # SGLang would answer to any name
        raise IclError(f"The server has {some(cards)}. Name one with model= in --model_args.")
    card = cards[name]
    base = cards.get(card.get("parent"), card)
    adapter, engine = None if base is card else name, base.get("owned_by")
    if engine == "sglang":
        # Earlier releases have only the routes that begin with get_.
        routes = (f"{url}/{start}{of}_info" for of in ("server", "model") for start in ("get_", ""))
        info = {k: v for route in routes for k, v in _if_served(caller, route).items()}
        name = f"{base['id']}:{adapter}" if adapter else name  # else it runs the base model
    else:
        info = _if_served(caller, f"{url}/version")
    path = info.get("model_path") or base.get("root") or base["id"]
    loaded = {"pretrained": path, "peft": adapter and card.get("root")}
    loaded |= {key: info[key] for key in _HOW_LOADED if info.get(key, "auto") not in _UNSET}
    told = {"engine": engine, "version": info.get("version")}
    return Served(
        name,
        adapter,
        weights={key: value for key, value in loaded.items() if value and value != name},
        tokenizer=info.get("tokenizer_path") or path,
        window=info.get("max_req_input_len") or base.get("max_model_len"),
        engine={key: str(value) for key, value in told.items() if value},
    )


def check_unchanged(caller: Caller, url: str, served: Served) -> None:
    """Refuses a server that has been given other weights, since it would still answer."""
    try:
        if find_served(caller, url, served.adapter or served.name).weights == served.weights:
            return
    except CallError:  # it has stopped, which spoils no answer that it gave
        return
    except IclError:  # the name is gone
        pass
    raise IclError(
        "The server no longer has the model that this run began with. Delete any --use_cache file "
        "or .replies folder of the run, which may hold the new model's answers, and run again."
    )


def checked_tokenizer(caller: Caller, url: str, served: Served, arguments: Body) -> Any:
    """Loads the tokenizer in `arguments`, or else the server's. Refuses one that differs."""
    source = arguments.get("tokenizer") or served.tokenizer
    fix = "Name the model's own with tokenizer=NAME_OR_FOLDER in --model_args."
    try:
        tokenizer = find_tokenizer(source, arguments)
    except IclError as error:
        cause = str(error).partition(" Name the model's")[0]
        raise IclError(f"{cause} {fix}") from None
    ours = tokenizer.encode(SAMPLE, add_special_tokens=False)
    body = {"model": served.name, "prompt": SAMPLE, "add_special_tokens": False}
    if answer := _if_served(caller, f"{url}/tokenize", body):
        is_same = answer.get("tokens") == ours
    else:  # a gateway may pass only /v1 on, where an echo shows what the server makes of our ids
        body = {"model": served.name, "prompt": ours or [0], "echo": True, "max_tokens": 1}
        echo = caller.send(f"{url}/v1/completions", body, lambda a: a["choices"][0]["text"].strip())
        is_same = echo.startswith(SAMPLE)
    if not is_same:
        raise IclError(
            f"The server does not confirm that it has the tokenizer of {tokenizer.name_or_path}, "
            f"and would take our tokens for other words. {fix}"
        )
    return tokenizer


def _if_served(caller: Caller, url: str, body: Body | None = None) -> Body:
    """The answer of a route, which is empty if the server has no such route or bars it."""
    try:
        return caller.send(url, body, dict)
    except CallError:
        return {}
