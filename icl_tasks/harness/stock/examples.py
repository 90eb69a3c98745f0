"""Makes a pool and an evaluation set of a task's rows, each worded by the task's templates."""

import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from icl_tasks.data import splits
from icl_tasks.data.table import check_size, from_arrow
from icl_tasks.errors import warn_once
from icl_tasks.harness.stock.configs import NO_ANSWERS
from icl_tasks.harness.stock.subtask import Document, Split, Subtask
from icl_tasks.protocol.experiment import PAPER_K
from icl_tasks.protocol.settings import listed


class UnusableError(ValueError):
    """Why a subtask cannot be used, as only its data tells."""


def add_examples(subtask: Subtask) -> None:
    """Makes its pool and its evaluation set, each example as the harness words it."""
    task = subtask.task
    if task.multiple_input:
        raise UnusableError(f"{NO_ANSWERS}, since each option is a whole input")
    config, task.sampler = task.config, None  # which holds a copy of every row
    scored = config.test_split or config.validation_split
    is_scored = (task.fewshot_cfg.split or config.training_split) == scored
    is_scored &= bool(task.fewshot_cfg.split or not task.fewshot_cfg.samples)
    # To process a split twice may shuffle its choices twice, and so hide a query in the pool.
    is_same = is_scored and task.fewshot_cfg.process_docs == config.process_docs
    pool_docs = task.task_docs if is_same else task.fewshot_docs()
    subtask.most_demos = len(pool_docs) - is_scored
    pool = _documents(Split(subtask, pool_docs), task.fewshot_cfg)
    evaluation = _documents(Split(subtask, task.task_docs), task.config)
    if not subtask.asks_as_it_shows:  # a query is known in the pool by its input
        inputs = {repr(example.doc): example.input for example in pool}
        evaluation = [replace(e, input=inputs.get(repr(e.doc), e.input)) for e in evaluation]
    if not pool:
        raise UnusableError("its pool of demonstrations is empty")
    texts = [example.input for example in (*pool, *evaluation)]
    if len(set(texts)) == 1 or not any(example.answer.strip() for example in pool):
        raise UnusableError(NO_ANSWERS)
    if len(pool) > PAPER_K and len({example.answer for example in pool}) == 1:
        raise UnusableError(f"every demonstration has the same answer, {pool[0].answer[:60]!r}")
    before, after = subtask.around = _around(texts)
    subtask.pool, subtask.evaluation = (
        [replace(e, input=e.input.removeprefix(before).removesuffix(after)) for e in examples]
        for examples in (pool, evaluation)
    )


def _documents(split: Split, templates: Any) -> list[Document]:
    """Words a split by the task's templates, or by those that it has for demonstrations."""
    task, is_pool = split.subtask.task, templates is not split.subtask.task.config
    check_size(split.subtask.name, len(split.docs))
    has_options = templates.doc_to_choice and task.OUTPUT_TYPE != "loglikelihood"
    examples, shared = [], lru_cache(maxsize=8)(lambda options: options)
    for row, doc in enumerate(split.docs):
        text = task.doc_to_text(doc, templates.doc_to_text)
        if not isinstance(text, str):
            raise UnusableError(f"the input of its row {row} is {text!r}, which is no text")
        choices = templates.doc_to_choice and task.doc_to_choice(doc, templates.doc_to_choice)
        targets = listed(task.doc_to_target(doc, templates.doc_to_target)) or [""]
        options = shared(tuple(map(str, choices)) if has_options else ())
        answer, *others = (_answer(target, choices) for target in targets[: None if options else 1])
        right = (answer, *others) if others else ()
        examples.append(Document(text, options, answer, split, row, right))
    fitting = [e for e in examples if not has_options or e.answer in e.options]
    if (
        is_pool
        and has_options
        and 2 * sum(not {*e.options} <= {*e.answers} for e in fitting) < len(examples)
    ):
        # Its answers are worked solutions, say, or its choices are only the right answers.
        return [replace(example, options=()) for example in examples]
    if 2 * len(fitting) < len(examples):
        raise UnusableError("most answers in the split that it scores are no choice")
    if count := len(examples) - len(fitting):
        warn_once(
            f"{split.subtask.name}: {count} of the {len(examples)} examples of its "
            f"{'pool' if is_pool else 'evaluation set'} have an answer that is not among their "
            "choices, and are left out."
        )
    return fitting


def _answer(target: Any, choices: Sequence[Any]) -> str:
    """The text of a target. An index that is out of range has none."""
    if choices and isinstance(target, numbers.Integral):
        return str(choices[int(target)]) if 0 <= int(target) < len(choices) else ""
    return str(target)


def _around(texts: Sequence[str]) -> tuple[str, str]:
    """The whole words that all texts begin and end with, if that leaves each text something."""
    start = os.path.commonprefix(texts)  # noqa: RUF071
    before = re.sub(r"[^\s:\uff1a]*\Z", "", start)
    end = os.path.commonprefix([text.removeprefix(before)[::-1] for text in texts])[::-1]  # noqa: RUF071
    after = re.sub(r"\A\S*", "", end)
    return (before, after) if min(map(len, texts)) > len(before + after) else ("", "")


def row_fingerprints(subtask: Subtask) -> Any:
    """Those that a shipped dataset gives the same rows, so that a mean counts them once."""
    docs, examples = subtask.task.task_docs, subtask.evaluation
    table = from_arrow(subtask.name, docs.with_format("arrow")[:], docs.features)
    split = splits.Split(table, [example.row for example in examples], ())
    dataset = splits.dataset_of("", [split, split], "multiple_choice", "", {})
    return np.fromiter(dataset.fingerprints, np.uint64, len(examples))
