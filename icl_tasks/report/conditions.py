"""Puts settings into a few words for a label, with no hashes: `chat`, or `icl_separator=space`."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from icl_tasks.report.names import numbered, without_hashes
from icl_tasks.report.runs import Run, SettingPairs

UNSET = "unset"

_CHAT = ("chat_template", "true")
_TEMPLATE = "chat_template_sha256"
_WORDS = {
    _CHAT: "chat",
    ("fewshot_as_multiturn", "true"): "multi-turn",
    ("fewshot_as_multiturn", "false"): "one turn",
}
_USUAL_IN_CHAT = ("fewshot_as_multiturn", "true")
_LONGEST_VALUE = 32


class ConditionLabels:
    """Labels the settings of some runs, so that values which differ read differently."""

    def __init__(self, runs: Iterable[Run]) -> None:
        values = defaultdict(set)
        for run in runs:
            # Each model has a chat template of its own, so only one model's are counted.
            for key, value in (*run.settings, *run.model_settings):
                values[key, run.model if key == _TEMPLATE else ""].add(value)
        self._words = {
            (key, model, value): word
            for (key, model), own in values.items()
            for value, word in zip(sorted(own), _words(key, sorted(own)), strict=True)
        }

    def text(self, settings: SettingPairs, model: str = "") -> str:
        """Words some of the settings of one of `model`'s runs."""
        words = (
            _WORDS.get((key, value))
            or self._words.get((key, model if key == _TEMPLATE else "", value), f"{key}={value}")
            for key, value in settings
            if (key, value) != (_TEMPLATE, UNSET)
            and not (_CHAT in settings and (key, value) == _USUAL_IN_CHAT)
        )
        return ", ".join(filter(None, words))


def _words(key: str, values: list[str]) -> list[str]:
    if key.endswith("_sha256"):
        what = key.removesuffix("_sha256").removeprefix("chat_").replace("_", " ")
        return numbered([what] * len(values), "{} {}") if len(values) > 1 else [""]
    # Long values that start alike, as instructions do, are shown from the word where they part.
    long = [value for value in values if len(value) > _LONGEST_VALUE]
    start = os.path.commonprefix(long).rfind(" ") + 1 if len(long) > 1 else 0  # noqa: RUF071
    shown = ("…" + value[start:] if start and value in long else value for value in values)
    return numbered([f"{key}={_shortened(without_hashes(value))}" for value in shown])


def _shortened(value: str) -> str:
    if len(value) <= _LONGEST_VALUE:
        return value
    return textwrap.wrap(value.strip() or "…", _LONGEST_VALUE - 1)[0] + "…"
