"""The commands of `icl-eval`. Each imports what it needs, so that `--help` answers at once."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from icl_tasks.cli import check, dual, flags, heads, report, run, search, train
from icl_tasks.cli.console import protect_output
from icl_tasks.errors import IclError

app = typer.Typer(
    help="Study what in-context learning depends on, through lm-eval.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command("list")
def list_catalogue() -> None:
    """List the datasets, the variants, and the suites that groups average over."""
    from icl_tasks.cli.listing import print_catalogue

    print_catalogue()


@app.command(context_settings={"allow_extra_args": True})
def show(
    context: typer.Context,
    task: Annotated[str, typer.Argument(help="A name such as icl_random_labels_sample.")],
    example: Annotated[int, typer.Option(min=0, help="The example's doc_id.")] = 0,
    num_fewshot: Annotated[
        int | None, typer.Option("--num_fewshot", help="Demonstrations. By default the task's.")
    ] = None,
    model_args: Annotated[
        list[str] | None,
        typer.Option("--model_args", help="As for lm_eval. GPT-2's tokenizer by default."),
    ] = None,
    metadata: flags.Metadata = None,
    apply_chat_template: flags.InChat = False,
    fewshot_as_multiturn: flags.Multiturn = None,
    system_instruction: flags.SystemInstruction = None,
) -> None:
    """Print a task's exact prompt under its first seed, and mark what the variant changed."""
    from icl_tasks.harness.catalogue import find_task
    from icl_tasks.study.arguments import parse_pairs

    if context.args:  # a second word after a flag, which lm_eval would take
        raise IclError(
            f"Cannot place {context.args[0]!r}. Join the values of --model_args or --metadata with "
            "commas, or repeat the flag. --apply_chat_template takes no template name here."
        )
    task_id = find_task(task)
    arguments = parse_pairs("--model_args", model_args)
    merged = arguments | parse_pairs("--metadata", metadata)
    if not merged.keys() & {"tokenizer", "pretrained", "model"}:
        merged["tokenizer"] = "gpt2"

    from icl_tasks.cli.show import print_prompt
    from icl_tasks.harness.setup import Flags, set_up
    from icl_tasks.harness.tokenizer import view_model
    from icl_tasks.study.model import template_variables

    render = None
    if apply_chat_template:
        render = partial(view_model(merged).tokenizer.render_chat, **template_variables(arguments))
    framing = Flags(num_fewshot, None, system_instruction, render, fewshot_as_multiturn != "false")
    print_prompt(set_up(task_id, merged, framing), example)


@app.command("export-yamls")
def export(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a YAML file for each task and group, for lm_eval's --include_path."""
    from icl_tasks.harness.catalogue import export_yamls

    print(f"Wrote {export_yamls(folder)} files. Use them with: lm_eval --include_path {folder} ...")


app.command()(run.run)
app.command()(report.report)
app.command()(check.check)
app.command()(search.search)
app.command()(dual.dual)
app.command()(heads.heads)
app.command()(train.train)


def main() -> None:
    """Runs `icl-eval`. Bad input ends it with a message and the exit code 1."""
    protect_output()
    try:
        app()
    except IclError as error:
        sys.exit(f"icl-eval: {error}")


if __name__ == "__main__":
    main()
