"""Prints `icl-eval show`.

The prompt is written as it is, with no wrapping or escaping. Changes are coloured in a terminal
and listed below it everywhere, so no mark ever becomes part of the text.
"""

from collections.abc import Iterator

import typer

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.harness.setup import Setup
from icl_tasks.harness.tokenizer import NO_WINDOW
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.generation import Generation
from icl_tasks.protocol.layout import candidates


def print_prompt(setup: Setup, index: int) -> None:
    """Prints an example's prompt under the first seed, what is scored, and what was changed."""
    task, experiment = setup.task, setup.experiment
    if index >= len(experiment.queries):
        raise IclError(f"--example must be below {len(experiment.queries)}, not {index}.")
    query, method = experiment.queries[index], task.scorer
    trial = setup.trials(query)[0 if method.over_seeds else -1]  # the last point has every row
    prompt, tokenizer = trial.prompt, setup.model.tokenizer
    size = f"{prompt.length} of {experiment.window} tokens ({tokenizer.name})"
    typer.echo(
        f"{task.label}: {method.axes[1]} {index}, seed {trial.seed}, "
        f"{prompt.k_used:g} of {experiment.k} demonstrations, "
        + (tokenizer.name if experiment.window == NO_WINDOW else size)
    )
    has_option = trial.query.options and not method.writes
    option = f", with the first option ({trial.query.options[0]})" if has_option else ""
    original = query if method.over_seeds else trial.query
    sections = {
        "Prompt" + option: _coloured(setup, trial),
        "Scored": "\n".join(_scored(trial)),
        "Changed by the variant": "\n".join(_changes(setup, trial, original)),
    }
    for heading, text in method.shown(trial, sections).items():
        typer.secho(f"\n--- {heading} ---", bold=True)
        typer.echo(text or "Nothing")


def _scored(trial: Trial) -> Iterator[str]:
    options = zip(candidates(trial.query), trial.requests, strict=False)
    right = [request for option, request in options if option in trial.query.answers]
    for request in trial.requests:
        if isinstance(request, Generation):
            room, answer = request.continuation_tokens, " or ".join(map(repr, trial.query.answers))
            yield f"What the model writes, in up to {room} tokens. The answer is {answer}."
        else:
            verdict = " (correct)" if request in right else ""
            yield f"{request.arguments[1]!r} after ...{request.context[-30:]!r}{verdict}"


def _shown(trial: Trial, count: int) -> list[tuple[Example, Example]]:
    """The last `count` demonstrations, before and after the variant.

    A variant that adds or removes demonstrations leaves no such pairs, so all count as new.
    """
    before = trial.selected
    if len(before) != len(trial.demos):
        before = [Example("", (), "")] * len(trial.demos)
    return list(zip(before, trial.demos, strict=True))[len(before) - count :]


def _coloured(setup: Setup, trial: Trial) -> str:
    prompt, manual = trial.prompt, setup.task.row.manual
    halves: list[tuple[str, bool]] = []
    for block, (was, demo) in zip(prompt.demos, _shown(trial, len(prompt.demos)), strict=True):
        is_other = (demo.answer, demo.details) != (was.answer, was.details)
        changed = [demo.input != was.input or manual, is_other or manual]
        if setup.task.scorer.scores_input:
            changed.reverse()
        halves += zip((block.front, block.back), changed, strict=True)
    halves += ((half, manual) for b in prompt.query[:1] for half in (b.front, b.back))
    # Search from the end: a token cut shortens the front, and a chat template comes in between.
    text = prompt.requests[0].context + prompt.requests[0].continuation
    done = ""
    for half, is_changed in reversed(halves):
        if half and half in text:
            text, _, after = text.rpartition(half)
            done = (
                (typer.style(half, fg="yellow", bold=True) if is_changed else half) + after + done
            )
    return text + done


def _changes(setup: Setup, trial: Trial, query: Example) -> Iterator[str]:
    variant = setup.task.row
    if not variant.uses_demos:
        yield "The demonstrations are left out."
    if variant.manual and query in setup.dataset.evaluation:
        plain = dataset_for(setup.task.plain, setup.settings)
        index = setup.dataset.evaluation.index(query)
        yield from _differences("Wording, as in the query's", plain.evaluation[index], query)
    count = max(len(trial.prompt.demos), int(trial.prompt.k_used))  # they may be in no prompt
    for number, pair in enumerate(_shown(trial, count), start=1):
        yield from _differences(f"Demonstration {number}", *pair)
    yield from _differences("Query", query, trial.query)


def _differences(where: str, before: Example, after: Example) -> Iterator[str]:
    if before.input != after.input:
        yield f"{where} input: {before.input!r} -> {after.input!r}"
    for part in ("steps", "closing"):
        if (old := getattr(before, part, None)) != (new := getattr(after, part, None)):
            yield f"{where} {part}: {old!r} -> {new!r}"
    if before.answer != after.answer:
        yield f"{where} label: {before.answer!r} -> {after.answer!r}"
