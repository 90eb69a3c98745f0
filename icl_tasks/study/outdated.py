"""Finds the stored results that a fault of an earlier release made wrong, to compute them again.

Most corrections change a task's prompts, and so its key. Those that do not have a test here.
The other results of earlier releases are completed here, so that they can grow.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from icl_tasks.harness.greedy import to_turn_off
from icl_tasks.harness.setup import Setup
from icl_tasks.harness.tokenizer import find_tokenizer
from icl_tasks.protocol.answers import is_only_markup, match
from icl_tasks.protocol.experiment import Experiment, Trial
from icl_tasks.protocol.generation import Writing, only_samples
from icl_tasks.protocol.layout import candidates
from icl_tasks.protocol.outcome import Outcome, highest
from icl_tasks.protocol.replies import THOUGHT_MARKS, Conventions
from icl_tasks.results.result import Predictions, TaskResult
from icl_tasks.results.samples import predictions_of
from icl_tasks.study.model import ModelSpec

_SMALLEST_WINDOW = 2048  # that a server is known to have by default
_OF_LOADING = ("subfolder", "token", "cache_dir")


def _had_no_echo(result: TaskResult, _model: ModelSpec, _setup: Setup) -> bool:
    """Whether a server gave every option the log-likelihood 0."""
    if (tables := result.predictions) is None or tables.written:
        return False
    if tables.option_scores is not None:
        return not np.nan_to_num(tables.option_scores).any()
    # Format 1 has no option scores. The first option won every tie.
    return "base_url" in result.model_identity["arguments"] and not tables.predicted.any()


def _may_be_misread(result: TaskResult, model: ModelSpec, setup: Setup) -> bool:
    """Whether a reply that named no candidate is now read as one, or may be part of a thought.

    A result keeps the first line of each reply, but not why the reply ended.
    """
    if not (writing := _writing(setup)):
        return False
    unmatched = list(_unmatched(result, setup))
    if any(match(line, texts) is not None for line, texts in unmatched):
        return True
    if not writing.chat:
        return not writing.is_local and any(not line for line, _ in unmatched)
    # A thought whose marks were removed runs into its answer.
    if any(is_only_markup(line) or _ends_glued(line, texts) for line, texts in unmatched):
        return True
    return bool(unmatched) and (not writing.is_local or _can_think(model, setup, writing.chat))


def _was_not_greedy(_result: TaskResult, model: ModelSpec, setup: Setup) -> bool:
    if not (writing := _writing(setup)):
        return False
    if not writing.is_local:  # the harness samples these by their names
        name = str(model.arguments.get("model"))
        is_sampled = any(part in name for part in ("5", "o1", "o3", "o4"))
        return "openai-chat" in model.back_end and is_sampled and not only_samples(name)
    from transformers import GenerationConfig

    options = {key: model.arguments[key] for key in _OF_LOADING if model.arguments.get(key)}
    revision = str(model.arguments.get("revision") or "main")
    try:
        name = str(model.arguments.get("pretrained"))
        config = GenerationConfig.from_pretrained(name, revision=revision, **options)
    except OSError:  # it has no such file
        return False
    return bool(to_turn_off(config.to_diff_dict(), setup.model.tokenizer.encoder_decoder))


def _may_have_lost_turns(_result: TaskResult, model: ModelSpec, setup: Setup) -> bool:
    """Whether a server of the user's own was sent more than the smallest default window holds."""
    if not _writing(setup) or model.back_end != "local-chat-completions":
        return False
    requests = (r for trial in setup.trials(setup.experiment.queries[0]) for r in trial.requests)
    return any(r.length - r.continuation_tokens > _SMALLEST_WINDOW for r in requests)


def _writing(setup: Setup) -> Writing | None:
    format = getattr(setup.experiment, "format", None)
    return format and format.writing


def _unmatched(result: TaskResult, setup: Setup) -> Iterator[tuple[str, Sequence[str]]]:
    """Each reply that was none of its query's candidates, with those."""
    tables, experiment = result.predictions, setup.experiment
    if not (tables and tables.written and isinstance(experiment, Experiment)):
        return
    for seed, lines in zip(experiment.seeds, tables.written, strict=True):
        for example, line in zip(tables.examples, lines, strict=True):
            texts = candidates(experiment.variant.relabel(experiment.queries[example], seed))
            if line not in texts:
                yield line, texts


def _ends_glued(line: str, texts: Sequence[str]) -> bool:
    starts = (i for i in range(1, len(line)) if line[i - 1 : i + 1].isalnum())
    return any(match(line[start:], texts) is not None for start in starts)


def _can_think(model: ModelSpec, setup: Setup, chat: Conventions) -> bool:
    tokenizer = find_tokenizer(setup.record.tokenizer, model.arguments)
    marks = [*THOUGHT_MARKS, chat.header]
    special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    has_marks = any(token in mark for token in special for mark in marks)
    return has_marks or "think_end_token" in model.arguments


FAULTS: tuple[Callable[[TaskResult, ModelSpec, Setup], bool], ...] = (
    # It was computed in the checkpoint's half precision, which is now upcast.
    lambda result, model, _: result.dtype != "float32" and model.is_upcast,
    # Loading overwrote a weight with the one that it was tied to.
    lambda _, model, __: model.is_changed_by_tying,
    # A user's data showed a query among its own demonstrations.
    lambda result, _, setup: setup.experiment.redraws(result.example_count),
    # An ablation's control was one draw for all seeds, and could hold an induction head.
    lambda _, model, __: model.identity["arguments"].get("ablate", "").startswith("control:"),
    _had_no_echo,
    _may_be_misread,
    _may_have_lost_turns,
    _was_not_greedy,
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
