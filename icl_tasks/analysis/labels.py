"""Makes labels that are harmless, short and distinct: `gpt2 (chat)`, or `icl_separator=space`."""

import itertools
import os
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

SettingPairs = tuple[tuple[str, str], ...]
"""Settings as sorted pairs of a key and its value as text."""

UNSET = "unset"

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_HASH = re.compile(r"[@/#]?\b[0-9a-f]{32,}\b")
_CHAT, _MULTITURN = ("chat_template", "true"), ("fewshot_as_multiturn", "true")
_TEMPLATE = "chat_template_sha256"
_WORDS = {_CHAT: "chat", _MULTITURN: "multi-turn", ("fewshot_as_multiturn", "false"): "one turn"}
_LONGEST_VALUE, _MOST_ARGUMENTS = 32, 2


def printable(text: str) -> str:
    """Spells out control characters, which could steer a terminal or spoil an SVG file."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def without_hashes(name: str) -> str:
    """Takes a commit's hash out of a name, such as a revision or a folder of the Hub's cache."""
    return _HASH.sub("", name) or "unnamed" if name else name


def numbered(names: Sequence[str], form: str = "{} ({})") -> list[str]:
    """Numbers the names that occur more than once, in their order."""
    counts, taken, distinct = Counter(names), set(names), []
    for name in names:
        if counts[name] > 1:
            candidates = (form.format(name, number) for number in itertools.count(1))
            taken.add(name := next(new for new in candidates if new not in taken))
        distinct.append(name)
    return distinct


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts step900 before step1000, whatever the case."""
    pieces = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def with_condition(name: str, condition: str) -> str:
    return name if condition in ("", name) else f"{name} ({condition})"


def short_labels(names: Collection[str]) -> dict[str, str]:
    """Shortens each name with many arguments to those that tell it from others of its model."""
    split = {name: re.split(r"\)? \(|, (?=\w+=)", name.removesuffix(")")) for name in sorted(names)}
    labels = []
    for name, (model, *words) in split.items():
        rivals = [{*split[other]} for other in split if other != name and split[other][0] == model]
        kept = [word for word in words if "=" not in word]
        if len(words) - len(kept) <= _MOST_ARGUMENTS:
            labels.append(name)
            continue
        words.sort(key=lambda word: word.endswith(("=none", f"={UNSET}")))  # they say least
        for word in sorted(words, key=lambda word: sum(word in rival for rival in rivals)):
            if not kept or any(rival >= {*kept} and word not in rival for rival in rivals):
                kept = [*dict.fromkeys([*kept, word])][: _MOST_ARGUMENTS + 1]
        more = len(words) - len(kept)
        labels.append(f"{model} ({', '.join(kept)}" + f" and {more} more" * bool(more) + ")")
    return dict(zip(split, numbered(labels), strict=True))


class ConditionLabels:
    """Words settings, so that the values which differ between some runs read differently."""

    def __init__(self, settings: Iterable[tuple[str, SettingPairs]]) -> None:
        """Takes each run's model and settings."""
        values = defaultdict(set)
        for model, pairs in set(settings):
            for key, value in pairs:  # each model has its own template, so only its own count
                values[key, model * (key == _TEMPLATE)].add(value)
        self._words = {
            (key, model, value): word
            for (key, model), of_key in values.items()
            for value, word in zip(sorted(of_key), _words(key, sorted(of_key)), strict=True)
        }

    def text(self, settings: SettingPairs, model: str = "") -> str:
        """Words some of the settings of one of `model`'s runs."""
        unsaid = {(_TEMPLATE, UNSET), _MULTITURN if _CHAT in settings else None}
        words = (
            _WORDS.get((key, value))
            or self._words.get((key, model * (key == _TEMPLATE), value), f"{key}={value}")
            for key, value in settings
            if (key, value) not in unsaid
        )
        return ", ".join(filter(None, words))


def _words(key: str, values: list[str]) -> list[str]:
    if key.endswith("_sha256"):
        what = key.removesuffix("_sha256").removeprefix("chat_").replace("_", " ")
        return numbered([what] * len(values), "{} {}") if len(values) > 1 else [""]
    if key == "prompt":  # with no "=", so that no short label leaves it out
        return [f"prompt {value}" for value in values]
    # Long values that start alike, as instructions do, are shown from the word where they part.
    long = [value for value in values if len(value) > _LONGEST_VALUE]
    start = os.path.commonprefix(long).rfind(" ") + 1 if len(long) > 1 else 0  # noqa: RUF071
    shown = ("…" + value[start:] if start and value in long else value for value in values)
    return numbered([f"{key}={_shortened(without_hashes(value))}" for value in shown])


def _shortened(value: str) -> str:
    if len(value) <= _LONGEST_VALUE:
        return value
    return textwrap.wrap(value.strip() or "…", _LONGEST_VALUE - 1)[0] + "…"


def code_span(text: str) -> str:
    """Puts text in Markdown's code span, where nothing is markup."""
    text = printable(text).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text else f"`{text}`"
