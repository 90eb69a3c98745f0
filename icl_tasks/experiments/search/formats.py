"""The formats that a search tries: each a method, a wording, an instruction and a calibration."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.experiments.search.record import DEFAULT, described
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.setup import Setup, set_up
from icl_tasks.protocol.layout import Style
from icl_tasks.protocol.method import methods
from icl_tasks.protocol.saved_prompt import SETTINGS, Demonstration, SavedPrompt
from icl_tasks.results.redaction import without_secrets

_WORDINGS = (
    "Input: {input}\nOutput: {label}\n\n",
    "Text: {input}\nLabel: {label}\n\n",
    "{input}\nAnswer: {label}\n\n",
    "{input} => {label}\n",
)
_CALIBRATIONS = ("none", "pool", "contextual")
_WORDING = re.compile(r"(.*)\{input\}(\s*)(.*)\{label\}(.*)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class PromptFormat:
    """All of a prompt but its demonstrations."""

    setup: Setup
    style: Style | None
    calibration_inputs: tuple[str, ...] = ()
    is_optional: bool = False
    """Whether it has a method that nobody asked for, and may be left out if it costs too much."""

    def showing(self, rows: Sequence[Example]) -> Setup:
        """The task that `icl_prompt` would make of this format and these demonstrations."""
        setup, flags, dataset = self.setup, self.setup.flags, self.setup.dataset
        settings = setup.settings.model_dump(include=SETTINGS)
        settings["request"] = _shareable(settings["request"] or {}) or None
        is_pooled = setup.settings.calibration == "pool"
        saved = SavedPrompt(
            kind=dataset.kind,
            method=setup.task.method,
            classes=dataset.classes,
            demonstrations=tuple(Demonstration.of(row, dataset.classes) for row in rows),
            style=self.style,
            settings=settings,
            calibration_inputs=self.calibration_inputs if is_pooled else (),
            chat=("multi-turn" if flags.multiturn else "one turn") if flags.chat_template else None,
            system_instruction=flags.system_instruction,
        )
        return replace(setup, saved=saved)

    def __str__(self) -> str:
        return described(self.about())

    def about(self) -> dict[str, str]:
        settings = self.setup.settings
        return {
            "method": self.setup.task.method,
            "wording": str(self.style or DEFAULT),
            "instruction": DEFAULT if settings.instruction is None else settings.instruction,
            "calibration": settings.calibration,
        }


def parse_wordings(wordings: Sequence[str]) -> list[Style | None]:
    """Reads the values of `--wordings`. A backslash and an n stand for a line break."""
    styles: list[Style | None] = []
    for wording in wordings:
        parts = _WORDING.fullmatch(wording.replace("\\n", "\n"))
        if parts and wording.count("{input}") == wording.count("{label}") == 1:
            before, joint, between, after = parts.groups()
            styles.append(Style(joint, after if "\n" in after else after + "\n\n", before, between))
        elif wording == DEFAULT:
            styles.append(None)
        else:
            raise IclError(
                f"--wordings takes {DEFAULT}, or a text with one {{input}} and then one {{label}}, "
                f"such as 'Review: {{input}}\\nSentiment: {{label}}', not {wording!r}. Repeat the "
                "flag for several."
            )
    return list(dict.fromkeys(styles))


def formats_of(
    plain: Setup,
    metadata: Mapping[str, Any],
    method_names: Sequence[str],
    styles: Sequence[Style | None],
    instructions: Sequence[str],
) -> list[PromptFormat]:
    """Crosses what the user listed with the usual choices for the rest, as far as those can run.

    `plain` is the task as `icl-eval run` has it under `metadata`.
    """
    given, has_own_prompts = plain.settings.model_fields_set, plain.record.protocol
    if any(styles) and (has_own_prompts or "separator" in given):
        why = f"{plain.dataset.name} keeps its own" if has_own_prompts else "icl_separator sets one"
        raise IclError(f"--wordings has no effect, since {why}. Leave it out.")
    if instructions and "instruction" in given:
        raise IclError("Both --instructions and icl_instruction are given. Keep one.")
    usual = [] if has_own_prompts or "separator" in given else parse_wordings(_WORDINGS)
    # These score the input once for each option, so they are tried in one wording only.
    costly = [] if method_names or plain.task.scorer.writes else _scoring_inputs()
    fixed = [plain.settings.calibration] if "calibration" in given else []
    told, formats = [{"icl_instruction": text} for text in dict.fromkeys(instructions)], []
    for method, instruction, calibration in itertools.product(
        dict.fromkeys(method_names or [plain.task.method, *costly]),
        told or [{}],
        fixed or _CALIBRATIONS,
    ):
        settings = {"icl_calibration": calibration, **instruction}
        task = TaskId(plain.task.variant, plain.task.dataset, method)
        try:
            setup = set_up(task, {**metadata, **settings}, plain.flags)
        except IclError:
            if method in costly or calibration not in ("none", *fixed):
                continue
            raise
        worded = styles or ([None] if method in costly else [None, *usual])
        formats += [PromptFormat(setup, style, is_optional=method in costly) for style in worded]
    return formats


def _shareable(request: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `icl_request` that hold no secret."""
    return {key: value for key, value in without_secrets(request).items() if value == request[key]}


def _scoring_inputs() -> list[str]:
    return [name for name, method in methods().items() if method.ranked and method.scores_input]
