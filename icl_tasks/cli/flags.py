"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

Words = list[str] | None

Folders = Annotated[
    list[Path], Argument(metavar="DIR...", help="The --output_path of icl-eval run or of lm_eval.")
]
BackEnd = Annotated[str, Option(help="Any back end of lm_eval.")]
Name = Annotated[str | None, Option(help="The model's name in reports.")]
Step = Annotated[int | None, Option(help="The training step of this checkpoint.")]
Metadata = Annotated[Words, Option(help="icl_* settings, as key=value,... or JSON.")]
Device = Annotated[str | None, Option(help="A GPU if there is one, by default.")]
BatchSize = Annotated[str | None, Option("--batch_size", help="As for lm_eval.")]
InChat = Annotated[bool, Option("--apply_chat_template", help="Use the model's chat template.")]
Multiturn = Annotated[
    Literal["true", "false"] | None,
    Option("--fewshot_as_multiturn", help="In a chat, one exchange a demonstration."),
]
SystemInstruction = Annotated[str | None, Option("--system_instruction")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan, its tokens and expected time.")]


def for_study(context: Context) -> dict[str, Any]:
    """Gives a command's parameters, which have the names of `run_study`'s, as that takes them."""
    given = {name: None if value == () else value for name, value in context.params.items()}
    multiturn = given["fewshot_as_multiturn"]
    return given | {"fewshot_as_multiturn": multiturn and multiturn == "true"}
