"""Reads the flags of `icl-eval train`, and prints its tables."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from icl_tasks.cli.console import resumable
from icl_tasks.cli.flags import Device
from icl_tasks.errors import IclError


@resumable()
def train(
    recipe: Annotated[str, typer.Argument(help="small, paper, or a YAML file.")],
    data: Annotated[
        list[str],
        typer.Option(
            help="A text file, a folder of .txt files, or a Hub dataset as "
            "owner/name[:config[:split]]. Repeat the flag for more."
        ),
    ],
    eta: Annotated[str, typer.Option(help="One twin for each, such as learned,0.1.")],
    output_path: Annotated[
        Path, typer.Option("--output_path", help="The folder of the models and the tables.")
    ],
    seeds: Annotated[str, typer.Option(help="Training seeds, such as 0,1.")] = "0",
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", help="Keys of the recipe, as key=value,... or JSON."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Examples a task. By default the recipe's.")
    ] = None,
    device: Device = None,
    batch_size: Annotated[
        int, typer.Option("--batch_size", min=1, help="Windows in one forward pass, for memory.")
    ] = 4,
) -> None:
    """Train plain and momentum-attention twins, and compare their perplexity and accuracy.

    Run the same command again to resume, or to print the tables.
    """
    from pydantic import AfterValidator, Field

    decay = Annotated[float, Field(ge=0, lt=1), AfterValidator(abs)] | Literal["learned"]  # no -0.0
    seed = Annotated[int, Field(ge=0, lt=2**32)]
    etas = _distinct("--eta", eta, decay, "values, each learned or a number from 0 to below 1")
    training_seeds = _distinct("--seeds", seeds, seed, f"whole numbers from 0 to below {2**32}")

    from transformers.utils.logging import disable_progress_bar

    from icl_tasks.experiments.momentum import momentum_tables
    from icl_tasks.protocol.settings import parse_settings
    from icl_tasks.report.terminal import print_parts
    from icl_tasks.study.arguments import parse_pairs
    from model_adapters.moattn.training.loop import Machine, without_denormals
    from model_adapters.moattn.training.recipe import read_recipe
    from model_adapters.moattn.training.sources import find_sources
    from model_adapters.moattn.training.study import train_twins

    disable_progress_bar()
    for name in ("lm_eval.models.huggingface", "lm_eval.evaluator"):
        logging.getLogger(name).setLevel(logging.ERROR)  # they warn of how we call them
    changed = parse_pairs("--set", changes, limit=limit)
    data_dir = parse_settings({}).data_dir
    sources = [source for name in data for source in find_sources(name, data_dir)]
    to_train, output = read_recipe(recipe, changed), output_path.expanduser()
    with without_denormals():
        machine = Machine(device, batch_size)
        results = train_twins(to_train, sources, training_seeds, etas, output, machine)
    if results:
        print_parts(momentum_tables(results))


def _distinct(flag: str, text: str, kind: Any, wanted: str) -> list[Any]:
    """Reads values of a type, joined by commas."""
    from pydantic import TypeAdapter, ValidationError

    with suppress(ValidationError):
        values = [TypeAdapter(kind).validate_python(x.strip()) for x in text.strip("[]").split(",")]
        if len(set(values)) == len(values):
            return values
    raise IclError(f"{flag} takes distinct {wanted}, joined by commas. It cannot use {text!r}.")
