"""Keeps tokens and API keys out of stored results and messages."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

_SECRET_NAME = re.compile(
    r"key$|secret|passw|credential|auth($|[_-]|orization)|cookie|signature|^sig$|^pwd$|token$", re.I
)
_TEXT_TOKEN = re.compile(r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|start|end|prefix)_token$")
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s'\"<>]+", re.I)
_ASSIGNMENT = re.compile(r"""([\w-]+)(["']?\s*[=:]\s*["']?)((?:Bearer )?[^\s,&"'{}]+)""")
_SHORTEST_SECRET = 4  # shorter values, such as `1`, occur in any message
HIDDEN = "***"


def digest(value: Any) -> str:
    """The SHA-256 of a value's JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def without_secrets(value: Any) -> Any:
    """A copy that is fit to store, and is the same after a key has been replaced.

    Headers and the path of a URL may choose a model or hold a key, so a hash stands for them.
    """
    if isinstance(value, Mapping):
        kept = {str(k): without_secrets(v) for k, v in value.items() if not _is_secret(k)}
        headers = {name: kept.pop(name) for name in list(kept) if _is_headers(name)}
        return kept | {name: digest(v)[:12] for name, v in headers.items() if v}
    if isinstance(value, list | tuple):
        return [without_secrets(item) for item in value]
    return _URL.sub(_stored_url, value) if isinstance(value, str) else value


def scrub(message: str, arguments: Mapping[str, Any]) -> str:
    """Hides, in `message`, the secrets of a model's `arguments` and of the environment."""
    of_environment = (value for name, value in os.environ.items() if _is_secret_variable(name))
    secrets = {*_secrets(arguments), *of_environment}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, HIDDEN)
    return message


def scrub_unparsed(text: str) -> str:
    """Hides what is spelt like a secret, in arguments that could not be read."""
    text = _URL.sub(_stored_url, text)
    return _ASSIGNMENT.sub(lambda m: m[1] + m[2] + HIDDEN if _is_secret(m[1]) else m[0], text)


def _is_secret(name: object) -> bool:
    return bool(_SECRET_NAME.search(str(name))) and not _TEXT_TOKEN.search(str(name))


def _is_secret_variable(name: str) -> bool:
    return name.endswith(("_TOKEN", "_KEY", "_SECRET", "_PASSWORD"))


def _is_headers(name: object) -> bool:
    return str(name).lower().endswith(("header", "headers"))


def _stored_url(match: re.Match[str]) -> str:
    try:
        url = urlsplit(match[0])
    except ValueError:
        return digest(match[0])[:12]
    query = sorted(pair for pair in parse_qsl(url.query) if not _is_secret(pair[0]))
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}/#{digest([url.path, query])[:12]}"


def _secrets(value: Any, name: object = "") -> Iterator[str]:
    """Finds the secrets in `value`, which lies within the secret argument `name`, if any."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets(item, key if _is_secret(key) or _is_headers(key) else name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, name)
    elif name and not isinstance(value, bool | None):
        yield from (str(value), str(value).rpartition(" ")[2])  # "Bearer abc", and "abc"
    elif isinstance(value, str):
        for url in _URL.findall(value):
            yield from re.findall(r"://([^/]*)@", url)
            yield from re.findall(r"://[^/:]*:([^/]*)@", url)
            yield from re.findall(r"[?&][^=&]*=([^&#]*)", url)
