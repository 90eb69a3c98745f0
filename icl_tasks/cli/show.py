"""Prints `icl-eval show`.

The prompt is written as it is, with no wrapping or escaping. Changes are coloured in a terminal
and listed below it everywhere, so no mark ever becomes part of the text.
"""

from collections.abc import Iterator
from dataclasses import replace

import typer

from icl_tasks.data.example import Example
from icl_tasks.errors import IclError
from icl_tasks.harness.dual_setup import DualSetup
from icl_tasks.harness.inputs import dataset_for
from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.experiment import Trial


def print_prompt(setup: Setup | DualSetup, index: int) -> None:
    experiment = setup.experiment
    if index >= len(experiment.queries):
        raise IclError(f"--example must be below {len(experiment.queries)}, not {index}.")
    query = experiment.queries[index]
    trial = setup.trials(query)[0]
    prompt, window = trial.prompt, setup.settings.max_length or setup.model.window
    typer.echo(
        f"{setup.task.name}: example {index}, seed {trial.seed}, {prompt.k_used:g} of "
        f"{experiment.k} demonstrations, {prompt.length} of {window} tokens "
        f"({setup.model.tokenizer.name})"
    )
    _heading(f"Prompt, with the first option ({trial.query.options[0]})")
    if isinstance(setup, DualSetup):
        _print_dual(setup, trial)
        return
    gold = setup.experiment.gold_demos(trial.seed)
    typer.echo(_coloured(setup, trial, gold))
    _print_scored(trial)
    _heading("Changed by the variant")
    typer.echo("\n".join(_changes(setup, trial, gold, query)) or "Nothing")


def _print_dual(setup: DualSetup, trial: Trial) -> None:
    first = trial.prompt.requests[0]
    typer.echo(first.context + first.continuation)
    _print_scored(trial)
    if setup.task.setting == "ft":
        _heading("Trained on first, one step each")
        typer.echo("\n".join(f"{demo.input} {demo.answer}" for demo in trial.demos) or "Nothing")


def _print_scored(trial: Trial) -> None:
    _heading("Scored")
    for option, request in zip(trial.query.options, trial.prompt.requests, strict=True):
        verdict = " (correct)" if option == trial.query.answer else ""
        typer.echo(f"{request.continuation!r} after ...{request.context[-30:]!r}{verdict}")


def _heading(text: str) -> None:
    typer.secho(f"\n--- {text} ---", bold=True)


def _coloured(setup: Setup, trial: Trial, gold: list[Example]) -> str:
    prompt, manual = trial.prompt, setup.experiment.variant.manual
    halves: list[tuple[str, bool]] = []
    dropped = len(gold) - len(prompt.demos)
    for block, demo, was in zip(prompt.demos, trial.demos[dropped:], gold[dropped:], strict=True):
        changed = [demo.input != was.input or manual, demo.answer != was.answer or manual]
        if setup.task.method == "channel":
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


def _changes(setup: Setup, trial: Trial, gold: list[Example], query: Example) -> Iterator[str]:
    variant = setup.experiment.variant
    if not variant.uses_demos:
        yield "The demonstrations are left out."
    if variant.manual:
        plain = dataset_for(replace(setup.task, variant="gold_labels"), setup.settings)
        index = setup.experiment.dataset.evaluation.index(query)
        yield from _differences("Wording, as in the query's", plain.evaluation[index], query)
    dropped = len(gold) - len(trial.prompt.demos)
    for number, pair in enumerate(zip(gold[dropped:], trial.demos[dropped:], strict=True), start=1):
        yield from _differences(f"Demonstration {number}", *pair)
    yield from _differences("Query", query, trial.query)


def _differences(where: str, before: Example, after: Example) -> Iterator[str]:
    if before.input != after.input:
        yield f"{where} input: {before.input!r} -> {after.input!r}"
    if before.answer != after.answer:
        yield f"{where} label: {before.answer!r} -> {after.answer!r}"
