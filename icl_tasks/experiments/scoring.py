"""The three methods that score each example under each seed: direct, channel and generate."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from pydantic import Field

from icl_tasks.data.example import Dataset, Example, Kind
from icl_tasks.errors import IclError, warn_once
from icl_tasks.protocol.answers import same_answer
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.frames import ChatFrame
from icl_tasks.protocol.generation import Writing, read_reply
from icl_tasks.protocol.method import Method
from icl_tasks.protocol.outcome import Measure, Outcome, Unanswered
from icl_tasks.protocol.prompts import Prompt
from icl_tasks.protocol.scorers import Reduction, Replies
from icl_tasks.protocol.settings import Count, Settings
from icl_tasks.protocol.variants import WITH_OPTIONS

if TYPE_CHECKING:
    from icl_tasks.harness.catalogue import TaskId
    from icl_tasks.harness.setup import Flags, Setup

CHAT_INSTRUCTIONS: Mapping[Kind, str] = {
    "classification": "Label each text. Reply with one of these and nothing else: {options}",
    "multiple_choice": "Reply with one of the options, word for word, and nothing else.",
    "free_answer": "Reply with the answer and nothing else.",
}
CHAT_ROOM = 512
"""The tokens that a chat model may write, since it may reason before it answers."""


class _RankedMethod(Method):
    """Also measures `copy_rate`: how often the prediction is the last demonstration's label."""

    ranked = True

    def values(
        self, setup: "Setup", trial: Trial, outcome: Outcome, run: Any = None
    ) -> dict[str, Any]:
        values, variant = super().values(setup, trial, outcome), setup.task.variant
        if self.writes:
            can_copy = setup.dataset.kind != "multiple_choice"
        else:  # it predicts an option, which a random word is not
            can_copy = setup.dataset.classification and variant != "random_words"
        shows_labels = setup.experiment.k and variant != "no_labels"
        if shows_labels and can_copy and setup.settings.calibration != "batch":
            values["copy_rate"] = _copies(trial, outcome)
        return values


class DirectMethod(_RankedMethod):
    summary = "The likelihood of each option after the input"
    task_name = "icl_{variant}_{dataset}"
    tags = ("icl_all_{dataset}", *Method.tags)
    calibrates = True

    def name_on(self, dataset: Dataset) -> str | None:
        """It gives way where only a text that the model writes can be scored."""
        return "generate" if dataset.needs_writing else None


class ChannelMethod(_RankedMethod):
    summary = "The likelihood of the input after each option"
    tags = DirectMethod.tags
    kinds = WITH_OPTIONS
    direction = "channel"
    wordings = ("minimal", "manual_channel")

    def check(self, task: "TaskId", settings: Settings, flags: "Flags") -> None:
        if flags.chat_template:
            raise IclError(
                f"{task.label} cannot use a chat template. Channel scoring asks how likely the "
                "input is after the label, and in a chat the input is the user's turn, which the "
                "model was not tuned to predict. Leave out --apply_chat_template, or use the "
                "direct task."
            )

    def check_kind(self, task: "TaskId", settings: Settings, dataset: str, kind: Kind) -> None:
        if kind == "free_answer":
            raise IclError(
                f"{task.label} cannot run: channel scoring compares options, and {dataset} has "
                "free answers. Use the direct or the generate task."
            )


class GenerateSettings(Settings):
    max_gen_toks: Count | None = Field(None, description="a positive whole number of tokens")


class GenerateMethod(_RankedMethod):
    summary = "The text that the model writes after the input"
    settings = GenerateSettings
    needs = frozenset({"generate"})
    request_type = "generate_until"
    made_up_reply = ""
    measures: Mapping[str, Measure] = {
        "off_label": Measure(lambda o: o.prediction not in o.options, False, WITH_OPTIONS),
        "empty": Measure(lambda o: not o.prediction, higher_is_better=False),
    }

    @staticmethod
    def judge(query: Example, prompt: Prompt, reduction: Reduction, replies: Replies) -> Outcome:
        (request,) = prompt.requests
        return read_reply(query, request, replies[request])

    def check(self, task: "TaskId", settings: Settings, flags: "Flags") -> None:
        if settings.separator == "space":
            raise IclError(
                f"{task.label} reads an answer up to its newline, and with icl_separator=space "
                "the model is shown none. Run that task apart, without the setting."
            )

    def experiment(self, setup: "Setup") -> Experiment:
        dataset, format = setup.dataset, setup.format
        if count := sum("\n" in example.answer for example in dataset.evaluation):
            warn_once(
                f"{dataset.name}: {count} of the {len(dataset.evaluation)} evaluation answers have "
                "a line break. The generate method reads one line, so it gets them all wrong."
            )
        layout = replace(format.layout, lists_options=dataset.kind == "multiple_choice")
        if isinstance(format.frame, ChatFrame) and setup.settings.instruction is None:
            layout = replace(layout, instruction=CHAT_INSTRUCTIONS[dataset.kind])
        writing = self.writing(setup)
        return setup.build(Experiment, format=replace(format, layout=layout, writing=writing))

    def writing(self, setup: "Setup") -> Writing:
        settings, format = cast(GenerateSettings, setup.settings), setup.format
        writing = Writing(
            setup.model.window,
            fixed_room=settings.max_gen_toks,
            is_local=setup.model.is_local,
            api_request=settings.request or {},
        )
        if isinstance(frame := format.frame, ChatFrame):
            room = min(CHAT_ROOM, format.window // 4)
            writing = replace(writing, chat=frame.conventions(), least_room=room, wrap=frame.wrap)
        return writing


def _copies(trial: Trial, outcome: Outcome) -> int | None:
    if isinstance(outcome, Unanswered):
        return None
    if not trial.prompt.demos:  # none fitted the window
        return 0
    said, shown = outcome.prediction, trial.demos[-1].answer
    return int(said == shown if said in outcome.options else same_answer(said, shown))
