"""Prints `icl-eval show`.

The prompt is written as it is, with no wrapping or escaping. Changes are coloured in a terminal
and listed below it everywhere, so no mark ever becomes part of the text.
"""

from collections.abc import Iterator
from dataclasses import replace

import typer

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.experiment import Trial
from icl_tasks.protocol.variants import VARIANTS


def print_prompt(setup: Setup, index: int) -> None:
    """Prints an example's prompt under the first seed, what is scored, and what was changed."""
    task, experiment = setup.task, setup.experiment
    if index >= len(experiment.queries):
        raise IclError(f"--example must be below {len(experiment.queries)}, not {index}.")
    query = experiment.queries[index]
    trial = setup.trials(query)[0]
    prompt = trial.prompt
    typer.echo(
        f"{task.name}: example {index}, seed {trial.seed}, {prompt.k_used:g} of "
        f"{experiment.k} demonstrations, {prompt.length} of {experiment.window} tokens "
        f"({setup.model.tokenizer.name})"
    )
    _heading(f"Prompt, with the first option ({trial.query.options[0]})")
    first = prompt.requests[0]
    typer.echo(first.context + first.continuation if task.setting else _coloured(setup, trial))
    _heading("Scored")
    options = zip(trial.query.options, prompt.requests, strict=True)
    right = [request for option, request in options if option == trial.query.answer]
    for request in trial.requests:
        verdict = " (correct)" if request in right else ""
        typer.echo(f"{request.arguments[1]!r} after ...{request.context[-30:]!r}{verdict}")
    if task.setting == "ft":
        _heading("Trained on first, one step each")
        typer.echo("\n".join(f"{demo.input} {demo.answer}" for demo in trial.demos) or "Nothing")
    elif not task.setting:
        _heading("Changed by the variant")
        typer.echo("\n".join(_changes(setup, trial, query)) or "Nothing")


def _shown(trial: Trial) -> list[tuple[Example, Example]]:
    """Each demonstration in the prompt, before and after the variant.

    A variant that adds or removes demonstrations leaves no such pairs, so all count as new.
    """
    before = trial.selected
    if len(before) != len(trial.demos):
        before = [Example("", (), "")] * len(trial.demos)
    return list(zip(before, trial.demos, strict=True))[len(before) - len(trial.prompt.demos) :]


def _heading(text: str) -> None:
    typer.secho(f"\n--- {text} ---", bold=True)


def _coloured(setup: Setup, trial: Trial) -> str:
    prompt, manual = trial.prompt, VARIANTS[setup.task.variant].manual
    halves: list[tuple[str, bool]] = []
    for block, (was, demo) in zip(prompt.demos, _shown(trial), strict=True):
        changed = [demo.input != was.input or manual, demo.answer != was.answer or manual]
        if setup.task.scorer.direction == "channel":
            changed.reverse()
        halves += zip((block.front, block.back), changed, strict=True)
    halves += ((half, manual) for half in (prompt.query[0].front, prompt.query[0].back))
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
    variant = VARIANTS[setup.task.variant]
    if not variant.uses_demos:
        yield "The demonstrations are left out."
    if variant.manual:
        plain = dataset_for(replace(setup.task, variant="gold_labels"), setup.settings)
        index = setup.experiment.dataset.evaluation.index(query)
        yield from _differences("Wording, as in the query's", plain.evaluation[index], query)
    for number, pair in enumerate(_shown(trial), start=1):
        yield from _differences(f"Demonstration {number}", *pair)
    yield from _differences("Query", query, trial.query)


def _differences(where: str, before: Example, after: Example) -> Iterator[str]:
    if before.input != after.input:
        yield f"{where} input: {before.input!r} -> {after.input!r}"
    if before.answer != after.answer:
        yield f"{where} label: {before.answer!r} -> {after.answer!r}"
