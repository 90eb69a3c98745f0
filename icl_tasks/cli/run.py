"""Reads the flags of `icl-eval run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from icl_tasks.cli.console import resumable
from icl_tasks.errors import IclError

Words = list[str] | None


def add_to(app: typer.Typer) -> None:
    app.command()(run)


@resumable()
def run(
    output_path: Annotated[Path, typer.Option("--output_path", help="The folder of results.")],
    presets: Annotated[
        Words,
        typer.Argument(
            help="YAML files of your own, or: quick, min2022_main, min2022_correct_share, "
            "min2022_k, min2022_templates, min2022_inputs, min2022_label_space, min2022_format, "
            "dai2023."
        ),
    ] = None,
    model: Annotated[str, typer.Option(help="Any back end of lm_eval.")] = "hf-icl",
    model_args: Annotated[Words, typer.Option("--model_args", help="As for lm_eval.")] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in reports.")] = None,
    datasets: Annotated[Words, typer.Option(help="Datasets or suites, with commas.")] = None,
    variants: Annotated[Words, typer.Option(help="Variants, with commas.")] = None,
    methods: Annotated[Words, typer.Option(help="direct, channel, or both with a comma.")] = None,
    num_fewshot: Annotated[
        Words, typer.Option("--num_fewshot", help="k, or several with commas.")
    ] = None,
    limit: Annotated[
        float | None, typer.Option(help="Examples for each task: a count, or a fraction below 1.")
    ] = None,
    metadata: Annotated[
        Words, typer.Option(help="icl_* settings, as key=value,... or JSON.")
    ] = None,
    as_published: Annotated[
        bool, typer.Option("--as-published", help="The paper's window, cut and separator.")
    ] = False,
    device: Annotated[str | None, typer.Option(help="A GPU if there is one, by default.")] = None,
    batch_size: Annotated[str | None, typer.Option("--batch_size", help="As for lm_eval.")] = None,
    apply_chat_template: Annotated[
        bool, typer.Option("--apply_chat_template", help="Use the model's chat template.")
    ] = False,
    fewshot_as_multiturn: Annotated[
        Literal["true", "false"] | None,
        typer.Option("--fewshot_as_multiturn", help="In a chat, one exchange a demonstration."),
    ] = None,
    system_instruction: Annotated[str | None, typer.Option("--system_instruction")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the tasks, tokens and expected time.")
    ] = False,
) -> None:
    """Run a study on one model. Run again, it does only what is missing."""
    if name is not None and not (name.strip() and name.isprintable()):
        raise IclError(f"--name must be one line of visible text, not {name!r}.")
    if fewshot_as_multiturn == "true" and not apply_chat_template:
        raise IclError("--fewshot_as_multiturn needs --apply_chat_template.")

    from icl_tasks.cli.arguments import parse_pairs
    from icl_tasks.study import presets as studies

    if limit is not None and not studies.is_limit(limit):
        raise IclError(f"--limit must be {studies.LIMIT}, not {limit:g}.")
    chosen = studies.read_presets(presets or [], _split("--datasets", datasets))
    overrides = studies.Overrides(
        _split("--datasets", datasets),
        _split("--variants", variants),
        _split("--methods", methods),
        _counts(num_fewshot),
        limit,
        parse_pairs("--metadata", metadata or []),
    )
    arguments = parse_pairs("--model_args", model_args or [], device=device, batch_size=batch_size)

    from icl_tasks.cli.progress import print_run
    from icl_tasks.harness.registration import register
    from icl_tasks.study.failures import fit_for_logs
    from icl_tasks.study.model import ChatFlags, ModelSpec
    from icl_tasks.study.planning import Study
    from icl_tasks.study.running import Runner

    register()
    multiturn = apply_chat_template and fewshot_as_multiturn != "false"
    chat = ChatFlags(apply_chat_template, multiturn, system_instruction)
    study = Study(ModelSpec(model, arguments, chat, name), output_path)
    with fit_for_logs({**arguments, "metadata": overrides.metadata}):
        if as_published:
            chosen = studies.as_published(chosen, study.model.model_type)
        print_run(Runner(study, studies.jobs_of(chosen, overrides)), dry_run=dry_run)


def _split(flag: str, values: Words) -> list[str]:
    words = [word.strip() for value in values or [] for word in value.split(",") if word.strip()]
    if values and not words:
        raise IclError(f"{flag} is empty. Give it a value, or leave it out.")
    return words


def _counts(values: Words) -> list[int]:
    words = _split("--num_fewshot", values)
    if bad := [word for word in words if not word.isdecimal()]:
        raise IclError(f"--num_fewshot takes whole numbers from 0 up, not {bad[0]!r}.")
    return list(map(int, words))
