"""Reads the model argument `ablate`, which names attention heads, and spells it in one way."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from icl_tasks.errors import IclError

_HEAD = re.compile(r"l([0-9]{1,6})h([0-9]{1,6})")
_SHARE = re.compile(r"(induction|control):([0-9]*\.?[0-9]+)%?")


class Head(NamedTuple):
    """An attention head. Both numbers count from 0."""

    layer: int
    number: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.number}"


class HeadShare(NamedTuple):
    """The top `percent` of heads by induction score, or with the kind `control` as many others."""

    kind: str
    percent: Decimal

    def __str__(self) -> str:
        return f"{self.kind}:{self.percent.normalize():f}"


def parse_ablate(value: object) -> tuple[Head, ...] | HeadShare:
    """Reads `L5H1+L7H10` as heads, sorted and each once, and `induction:3` as a share."""
    parts = [part.strip() for part in str(value).lower().split("+")]
    if share := _SHARE.fullmatch("+".join(parts)):
        if not 0 < (percent := Decimal(share[2])) <= 100:
            raise IclError(f"ablate={value} needs a percentage above 0 and at most 100.")
        return HeadShare(share[1], percent)
    heads = [Head(int(found[1]), int(found[2])) for found in map(_HEAD.fullmatch, parts) if found]
    if len(heads) < len(parts):
        raise IclError(
            f"Cannot read ablate={value}. Name heads by layer and number, as in L5H1+L7H10, or "
            "write induction:3 for the top 3% of heads, or control:3 for their control."
        )
    return tuple(sorted(set(heads)))


def spelled(heads: Iterable[Head] | HeadShare) -> str:
    """Writes heads, or a share of them, as a value of `ablate`."""
    return str(heads) if isinstance(heads, HeadShare) else "+".join(map(str, heads))
