"""Finds the stored results that a fault of an earlier release made wrong, to compute them again.

Most corrections change a task's prompts, and so its key. Those that do not have a test here.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from icl_tasks.errors import IclError
from icl_tasks.harness.setup import Setup
from icl_tasks.results.ablate import HeadShare, parse_ablate
from icl_tasks.results.heads import heads_of_share, read_heads
from icl_tasks.results.identity import OF_ABLATION
from icl_tasks.results.result import TaskResult
from icl_tasks.results.store import model_folder, read_file
from icl_tasks.study import outdated_replies as replies
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.repeated_queries import showed_a_query


def lacks_float32(stored_dtype: str | None, model: ModelSpec) -> bool:
    """Whether something was computed in the checkpoint's half precision, which is now upcast."""
    return stored_dtype != "float32" and model.is_upcast


def _was_in_half_precision(result: TaskResult, model: ModelSpec, _: Setup) -> bool:
    return lacks_float32(result.dtype, model)


def _had_a_weight_overwritten(_: TaskResult, model: ModelSpec, __: Setup) -> bool:
    return model.is_changed_by_tying


def _had_an_induction_head_as_control(result: TaskResult, model: ModelSpec, _: Setup) -> bool:
    """Draws the old control from the whole model's stored induction scores, if there are any."""
    arguments = model.identity["arguments"]
    share = parse_ablate(arguments["ablate"]) if "ablate" in arguments else None
    if not (isinstance(share, HeadShare) and share.kind == "control"):
        return False
    whole = model.identity | {
        "arguments": {k: v for k, v in arguments.items() if k not in OF_ABLATION}
    }
    with suppress(IclError):  # a damaged file, or too few heads with a low score
        for heads in read_heads([model_folder(result.source.parents[1], whole)]):
            old = heads_of_share(share, heads.induction, control_under=math.inf)
            return old != heads_of_share(share, heads.induction)
    return True


FAULTS: tuple[Callable[[TaskResult, ModelSpec, Setup], bool], ...] = (
    _was_in_half_precision,
    _had_a_weight_overwritten,
    _had_an_induction_head_as_control,
    showed_a_query,
    replies.had_no_echo,
    replies.may_be_misread,
    replies.may_have_lost_turns,
    replies.was_not_greedy,
)
"""Each tells whether one fault may have changed a result of this model on this task."""


def is_outdated(path: Path, model: ModelSpec, setup: Setup) -> bool:
    """Whether the result at `path` is from an earlier release, and one of its faults applies."""
    try:
        stored = read_file(path)
    except IclError:  # missing or damaged
        return False
    return stored.predates_corrections and any(f(stored.result, model, setup) for f in FAULTS)
