"""Finds the stored results that a fault of an earlier release made wrong, to compute them again.

Most corrections change a task's prompts, and so its key. Those that do not have a test here.
The other results of earlier releases are completed here, so that they can grow.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from icl_tasks.errors import IclError
from icl_tasks.experiments.ablation import HeadShare, heads_of_share, parse_ablate, read_heads
from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.intervention import intact
from icl_tasks.protocol.outcome import Outcome, highest
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.samples import predictions_of
from icl_tasks.results.store import model_folder
from icl_tasks.study import outdated_replies as replies
from icl_tasks.study.model import ModelSpec


def _had_an_induction_head_as_control(result: TaskResult, model: ModelSpec, _: Setup) -> bool:
    """Draws the old control from the whole model's stored induction scores, if there are any."""
    arguments = model.identity["arguments"]
    share = parse_ablate(arguments["ablate"]) if "ablate" in arguments else None
    if not (isinstance(share, HeadShare) and share.kind == "control"):
        return False
    with suppress(IclError):  # a damaged file, or too few heads with a low score
        for heads in read_heads([model_folder(result.source.parents[1], intact(model.identity))]):
            old = heads_of_share(share, heads.induction, control_under=math.inf)
            return old != heads_of_share(share, heads.induction)
    return True


FAULTS: tuple[Callable[[TaskResult, ModelSpec, Setup], bool], ...] = (
    # It was computed in the checkpoint's half precision, which is now upcast.
    lambda result, model, _: result.dtype != "float32" and model.is_upcast,
    # Loading overwrote a weight with the one that it was tied to.
    lambda _, model, __: model.is_changed_by_tying,
    # A user's data showed a query among its own demonstrations.
    lambda result, _, setup: setup.experiment.redraws(result.example_count),
    _had_an_induction_head_as_control,
    replies.had_no_echo,
    replies.may_be_misread,
    replies.may_have_lost_turns,
    replies.was_not_greedy,
)
"""Each tells whether one fault may have changed a result of this model on this task."""


def is_outdated(result: TaskResult, model: ModelSpec, setup: Setup) -> bool:
    """Whether one of an earlier release's faults applies to a result that it stored."""
    return any(fault(result, model, setup) for fault in FAULTS)


def with_trial_values(result: TaskResult, setup: Setup) -> TaskResult:
    """Adds what format 2 did not keep of each trial, by judging its stored replies again.

    `setup` has at least the result's seeds. A result that holds too little is given back as it is.
    """
    tables, method, seeds = result.predictions, result.method, result.record.icl_seeds
    if not tables or method.arrays or (tables.option_scores is None and not tables.written):
        return result
    samples = []
    for example in tables.examples:
        trials = setup.trials(setup.experiment.queries[example])
        if len(seeds) > 1 or len(trials) > len(tables.answers):
            trials = [trial for seed in seeds for trial in trials if trial.seed == seed]
        logged = [setup.logged(t, _outcome(t, tables, n, example)) for n, t in enumerate(trials)]
        doc = {"outcomes": logged, "fingerprint": setup.fingerprint(example)}
        samples.append({"doc_id": example, "doc": doc})
    return replace(result, predictions=predictions_of(samples, result.record))


def _outcome(trial: Trial, tables: Predictions, row: int, example: int) -> Outcome:
    query = trial.query
    if tables.written:
        return Outcome(query.options, query.answer, tables.written[row][example])
    assert tables.option_scores is not None
    scores = tables.option_scores[row, example].tolist()
    if query.options:
        return highest(query, scores[: len(query.options)])
    return Outcome((), query.answer, "" if tables.predicted[row, example] else query.answer, scores)
