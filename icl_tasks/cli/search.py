"""Reads the flags of `icl-eval search`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from icl_tasks.cli import flags
from icl_tasks.cli.console import resumable
from icl_tasks.cli.flags import Words


@resumable()
def search(
    context: Context,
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
    from icl_tasks.study.run import run_study

    listed, numbers = parse_words("--methods", methods), parse_counts("--rows", rows)
    usual = ["generate"] if model in CHAT_ONLY else ["direct", "generate", "channel"]
    first = next((m for m in usual if m in listed or not listed), listed[:1])  # for random prompts

    def run(work: Any, output: Path, dry_run: bool) -> None:
        from icl_tasks.experiments.search.formats import parse_wordings
        from icl_tasks.experiments.search.planning import Choices
        from icl_tasks.experiments.search.running import run_search

        styles = parse_wordings(wordings or ())
        choices = Choices(listed, styles, instructions or (), numbers, metric, budget)
        run_search(work, output, choices, dry_run=dry_run)

    own = ("methods", "wordings", "instructions", "rows", "metric", "budget")
    given = {name: value for name, value in flags.for_study(context).items() if name not in own}
    run_study(**given, variants="gold_labels", methods=first, _run=run)
