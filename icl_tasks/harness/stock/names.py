"""Offers the task of the harness that a mistyped or bare name may mean, without importing it."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from icl_tasks.data.names import HARNESS
from icl_tasks.errors import did_you_mean

_NAME = re.compile(rb"""^"?(?:task|group|tag)"?:\s+(?:- )?["']?([\w.-]+)""", re.MULTILINE)


def suggestion(word: str, shipped: Iterable[str] = ()) -> str:
    """A sentence that offers the nearest of the harness's names, or of the `shipped` ones."""
    names = {name: HARNESS + name for name in _names()} | {name: name for name in shipped}
    return did_you_mean(word.removeprefix(HARNESS).lower(), names, spelt=names.__getitem__)


@cache
def _names() -> list[str]:
    """Those that its YAML files state. To parse the files would take ten times as long."""
    folder = Path(find_spec("lm_eval").origin).with_name("tasks")  # type: ignore[union-attr, arg-type]
    texts = (path.read_bytes() for path in folder.rglob("*.yaml"))
    return sorted({name.decode() for text in texts for name in _NAME.findall(text)})
