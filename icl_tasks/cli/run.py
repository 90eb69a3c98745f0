"""Reads the flags of `icl-eval run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from icl_tasks.cli import flags
from icl_tasks.cli.console import resumable
from icl_tasks.cli.flags import Words


@resumable()
def run(
    context: Context,
    output_path: Annotated[Path, Option("--output_path", help="The folder of results.")],
    presets: Annotated[
        Words,
        Argument(
            help="YAML files of your own, or: profile, quick, min2022_main, min2022_correct_share, "
            "min2022_k, min2022_templates, min2022_inputs, min2022_label_space, min2022_format, "
            "dai2023, metaicl2022, free_answers, generation, selection, order, sensitivity, "
            "curves, many_shot, recognition_learning, mechanisms, reasoning."
        ),
    ] = None,
    model: flags.BackEnd = "hf-icl",
    model_args: Annotated[
        Words,
        Option("--model_args", help="As for lm_eval. pretrained=out/step* runs each match."),
    ] = None,
    name: flags.Name = None,
    revisions: Annotated[
        Words, Option(help="Revisions of a model on the Hub, with commas. Each is run.")
    ] = None,
    step: flags.Step = None,
    datasets: Annotated[
        Words, Option(help="Datasets, suites, your own files or harness:TASK, with commas.")
    ] = None,
    variants: Annotated[Words, Option(help="Variants, with commas.")] = None,
    methods: Annotated[
        Words, Option(help="Such as direct, channel, generate or curve, with commas.")
    ] = None,
    num_fewshot: Annotated[
        Words, Option("--num_fewshot", help="k, or several with commas.")
    ] = None,
    limit: Annotated[
        float | None, Option(help="Examples for each task: a count, or a fraction below 1.")
    ] = None,
    metadata: flags.Metadata = None,
    as_published: Annotated[
        bool, Option("--as-published", help="The paper's window, cut and separator.")
    ] = False,
    device: flags.Device = None,
    batch_size: flags.BatchSize = None,
    apply_chat_template: flags.InChat = False,
    fewshot_as_multiturn: flags.Multiturn = None,
    system_instruction: flags.SystemInstruction = None,
    within: Annotated[
        float | None,
        Option(
            metavar="POINTS", help="Add seeds and examples until each effect is known this closely."
        ),
    ] = None,
    dry_run: flags.DryRun = False,
) -> None:
    """Run a study on one model or several. Run again, it does only what is missing."""
    from icl_tasks.study.run import run_study

    run_study(**flags.for_study(context))
