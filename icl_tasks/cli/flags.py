"""The flags that several commands share."""

from typing import Annotated, Literal

from typer import Option

Words = list[str] | None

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
