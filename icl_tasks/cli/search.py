"""Reads the flags of `icl-eval search`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from icl_tasks.cli import flags
from icl_tasks.cli.console import resumable
from icl_tasks.cli.flags import Words


@resumable()
def search(
    datasets: Annotated[list[str], Option(help="One dataset, a file of yours or harness:TASK.")],
    output_path: Annotated[Path, Option("--output_path", help="The folder for its files.")],
    num_fewshot: Annotated[Words, Option("--num_fewshot", help="k.")] = None,
    budget: Annotated[
        int | None, Option(min=1, help="Prompt tokens to spend on candidates. Mostly 250000.")
    ] = None,
    metric: Annotated[str | None, Option(help="The score to raise, such as acc.")] = None,
    methods: Annotated[Words, Option(help="Try only these: direct, channel or generate.")] = None,
    wordings: Annotated[
        Words, Option(help="Try only these: default, or as 'Q: {input}\\nA: {label}'. Repeat it.")
    ] = None,
    instructions: Annotated[
        Words, Option(help="An instruction to try, or none. Repeat it.")
    ] = None,
    rows: Annotated[Words, Option(help="Try only these rows of the pool, with commas.")] = None,
    limit: Annotated[
        float | None, Option(help="Held-out examples: a count or a fraction. 500 by default.")
    ] = None,
    metadata: flags.Metadata = None,
    model: flags.BackEnd = "hf-icl",
    model_args: Annotated[Words, Option("--model_args", help="As for lm_eval.")] = None,
    name: flags.Name = None,
    revisions: Annotated[Words, Option(help="One revision of a model on the Hub.")] = None,
    step: flags.Step = None,
    device: flags.Device = None,
    batch_size: flags.BatchSize = None,
    apply_chat_template: flags.InChat = False,
    fewshot_as_multiturn: flags.Multiturn = None,
    system_instruction: flags.SystemInstruction = None,
    dry_run: flags.DryRun = False,
) -> None:
    """Find a good prompt on the pool, measure its gain on held-out examples, and export it."""
    from icl_tasks.study.arguments import CHAT_ONLY, parse_counts, parse_words
    from icl_tasks.study.run import model_flags, overrides_of, work_of

    listed, numbers = parse_words("--methods", methods), parse_counts("--rows", rows)
    usual = ["generate"] if model in CHAT_ONLY else ["direct", "generate", "channel"]
    first = next((m for m in usual if m in listed or not listed), listed[:1])  # for random prompts
    overrides = overrides_of(datasets, "gold_labels", first, num_fewshot, limit, metadata)
    models = model_flags(model, model_args, device, batch_size, name, step, revisions)
    multiturn = fewshot_as_multiturn == "true" if fewshot_as_multiturn else None
    with work_of(
        None, overrides, models, apply_chat_template, multiturn, system_instruction
    ) as work:
        from icl_tasks.experiments.search.formats import parse_wordings
        from icl_tasks.experiments.search.planning import Choices
        from icl_tasks.experiments.search.running import run_search

        styles = parse_wordings(wordings or ())
        choices = Choices(listed, styles, instructions or (), numbers, metric, budget)
        run_search(work, output_path.expanduser(), choices, dry_run=dry_run)
