"""Reads the flags of `icl-eval run`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from icl_tasks.cli.console import resumable

Words = list[str] | None


@resumable()
def run(
    context: typer.Context,
    output_path: Annotated[Path, typer.Option("--output_path", help="The folder of results.")],
    presets: Annotated[
        Words,
        typer.Argument(
            help="YAML files of your own, or: profile, quick, min2022_main, min2022_correct_share, "
            "min2022_k, min2022_templates, min2022_inputs, min2022_label_space, min2022_format, "
            "dai2023, metaicl2022, free_answers, generation, selection, order, sensitivity, "
            "curves, many_shot, recognition_learning, mechanisms, reasoning."
        ),
    ] = None,
    model: Annotated[str, typer.Option(help="Any back end of lm_eval.")] = "hf-icl",
    model_args: Annotated[
        Words,
        typer.Option("--model_args", help="As for lm_eval. pretrained=out/step* runs each match."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in reports.")] = None,
    revisions: Annotated[
        Words, typer.Option(help="Revisions of a model on the Hub, with commas. Each is run.")
    ] = None,
    step: Annotated[int | None, typer.Option(help="The training step of this checkpoint.")] = None,
    datasets: Annotated[
        Words, typer.Option(help="Datasets, suites, your own files or harness:TASK, with commas.")
    ] = None,
    variants: Annotated[Words, typer.Option(help="Variants, with commas.")] = None,
    methods: Annotated[
        Words, typer.Option(help="direct, channel, generate, curve or task_vector, with commas.")
    ] = None,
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
    within: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS", help="Add seeds and examples until each effect is known this closely."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the tasks, tokens and expected time.")
    ] = False,
) -> None:
    """Run a study on one model or several. Run again, it does only what is missing."""
    from icl_tasks.study.run import run_study

    # The parameters have the names of run_study's. Click gives an absent list as an empty one.
    flags: dict[str, Any] = {name: value for name, value in context.params.items() if value != ()}
    if fewshot_as_multiturn:
        flags["fewshot_as_multiturn"] = fewshot_as_multiturn == "true"
    run_study(**flags)
