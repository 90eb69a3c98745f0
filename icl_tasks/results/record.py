"""A task's account of what it ran: its settings, its data and what it knew of the model."""

import os
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, FiniteFloat

from icl_tasks.protocol.method import DEFAULT_METHOD, Method, method_of
from icl_tasks.protocol.selectors import SELECTORS
from icl_tasks.protocol.settings import Role, setting_roles


class Record(BaseModel):
    """What a task ran, as `metadata` in the harness's `configs`.

    Each field's `Role` says where it counts. The `icl_*` settings are fields too, with the roles
    that `Settings` gives them. Only those that results are read by are declared. A field that was
    never set is not written, so adding one leaves the identity of stored results as it was.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    version: int = 1
    dataset: Annotated[str, Role.TASK]
    method: Annotated[str, Role.TASK] = DEFAULT_METHOD
    variant: Annotated[str | None, Role.TASK] = None
    """None for the tasks of Dai et al., which have a `setting`."""
    variant_version: Annotated[int, Role.TASK] = 1
    variant_sha256: Annotated[str, Role.TASK] = ""
    """This and the next three are set for a user's own variant, so a report needs no plugin."""
    variant_summary: Annotated[str | None, Role.NOTE] = None
    variant_label: Annotated[str | None, Role.NOTE] = None
    variant_baseline: Annotated[str | None, Role.NOTE] = None
    variant_code_sha256: Annotated[str, Role.NOTE] = ""
    """What an earlier release had as `variant_sha256`, and keyed the result by."""
    prompt_version: Annotated[int, Role.NOTE] = 0
    """Tells apart the runs whose records agree and whose prompts do not."""
    unconfirmed: Annotated[bool, Role.NOTE] = False
    """Whether its variant was edited, unseen by the probe, since a command last asked for it."""
    grown_from: Annotated[list[str], Role.NOTE] = []
    """The files of the smaller results that `run` found to have the same prompts."""
    setting: Annotated[str | None, Role.TASK] = None
    pool_sha256: Annotated[str, Role.TASK] = ""
    evaluation_sha256: Annotated[str, Role.TASK] = ""
    samples_sha256: Annotated[str, Role.TASK] = ""
    corpus_sha256: Annotated[str, Role.TASK] = ""
    template_sha256: Annotated[str, Role.TASK] = ""
    encoder_sha256: Annotated[str, Role.TASK] = ""
    instruction: Annotated[str | None, Role.TASK] = None
    formats: Annotated[list[str] | None, Role.NOTE] = None
    """Under `icl_vary=format`, that of each seed."""
    by_seed: Annotated[dict[str, dict[str, Any]], Role.NOTE] = {}
    """What the method measured, or an intervention chose, once for each seed."""

    icl_seeds: tuple[int, ...] = ()
    icl_max_length: int | None = None
    icl_calibration: str = "none"
    icl_select: str = "random"
    icl_order: str = "drawn"
    icl_vary: str = "demos"
    prompt: str | None = None
    """Under `icl_prompt`, a hash of the saved prompt."""
    system_instruction: str | None = None
    fewshot_as_multiturn: bool | None = None

    tokenizer: Annotated[str | None, Role.MODEL] = None
    adds_special_tokens: Annotated[bool | None, Role.MODEL] = None
    chat_template_sha256: Annotated[str | None, Role.MODEL] = None
    chat_date: Annotated[str | None, Role.NOTE] = None
    """The date that the chat template was given, if it shows one."""
    sampled: Annotated[bool, Role.NOTE] = False
    """Whether a server wrote the replies at a temperature other than 0."""
    metaicl_checkpoint: Annotated[str | None, Role.NOTE] = None
    metaicl_method: Annotated[str | None, Role.MODEL] = None
    metaicl_setting: Annotated[str | None, Role.MODEL] = None
    metaicl_scoring_matches: Annotated[bool | None, Role.MODEL] = None
    metaicl_training_overlap: Annotated[bool | None, Role.MODEL] = False
    """None where nothing says what a checkpoint was trained on."""
    metaicl_overlapping_datasets: Annotated[list[str] | None, Role.MODEL] = None

    dataset_name: Annotated[str | None, Role.PATH] = None
    """What a user's own data is called: `icl_data_name`, or else its file's stem."""
    dataset_source: Annotated[str | None, Role.PATH] = None
    locations: Annotated[dict[str, str], Role.PATH] = {}
    """For each setting that names a user's file, a hash of where that lay."""
    path_hashes: Annotated[dict[str, str], Role.PATH] = {}
    """The same for their full paths, which stay as they are when the results move."""
    dataset_columns: Annotated[list[str] | None, Role.READING] = None
    evaluation_columns: Annotated[list[str] | None, Role.READING] = None
    dataset_description: Annotated[str | None, Role.NOTE] = None
    data_as_published: Annotated[bool | None, Role.NOTE] = None
    evaluation_size: Annotated[int | None, Role.NOTE] = None
    """The examples that the task has, whatever `--limit` was."""
    classes: Annotated[int | None, Role.NOTE] = None
    balanced: Annotated[bool, Role.TASK] = False
    """Whether the classes take turns among the examples, so that their shares are no luck."""
    free_answers: Annotated[bool, Role.NOTE] = False
    chance: Annotated[dict[str, FiniteFloat], Role.NOTE] = {}
    protocol: Annotated[str | None, Role.TASK] = None
    """Set for a dataset that brings its own prompts and metrics."""
    default_k: Annotated[int | None, Role.NOTE] = None
    headline: Annotated[str | None, Role.NOTE] = None
    """From `default_k` on, the fields are set for a task of the harness."""
    mean_metrics: Annotated[dict[str, bool], Role.NOTE] = {}
    """Its metrics that are means over examples, and whether higher is better."""
    corpus_metrics: Annotated[dict[str, bool], Role.NOTE] = {}
    """The same for its other metrics, such as BLEU."""
    subtasks: Annotated[list[str], Role.NOTE] = []
    """Of a group. The array `subtask` has each example's place among them."""
    weight_by_size: Annotated[bool, Role.NOTE] = True
    """If not, a group's score is the mean of its subtasks' scores."""

    @property
    def scorer(self) -> Method:
        return method_of(self.setting or self.method, vars(self))

    @property
    def seeds_draw_demos(self) -> bool:
        """They do not if each query retrieves its own, or if a saved prompt is shown as it is."""
        if self.prompt:
            return self.variant != "gold_labels"
        selector = SELECTORS.get(self.icl_select)
        return selector is None or not selector.per_query

    def written(self, *roles: Role) -> dict[str, Any]:
        """The fields that were set, as JSON: those with one of `roles`, or else all."""
        fields = self.model_dump(mode="json", exclude_unset=True)
        return {key: value for key, value in fields.items() if not roles or role_of(key) in roles}

    def deciding(self) -> dict[str, Any]:
        """The fields that must be unchanged for a stored result to be reused."""
        fields = self.written(Role.TASK, Role.SETTING, Role.MODEL, Role.READING)
        return fields | {"tokenizer": os.path.normpath(str(self.tokenizer))}

    def portable(self) -> dict[str, Any]:
        """The fields that stay the same when the data and the model move to other folders."""
        fields = self.written(*(role for role in Role if role is not Role.PATH))
        return {k: v for k, v in fields.items() if k not in ("tokenizer", "evaluation_size")}


_ROLES = {
    name: role
    for name, field in Record.model_fields.items()
    for role in field.metadata
    if isinstance(role, Role)
}


def role_of(key: str) -> Role:
    """A field's role. One that states none, or is from a later release, counts everywhere."""
    return _ROLES.get(key) or setting_roles().get(key, Role.SETTING)
