"""`icl-eval heads`: prints, plots and stores each attention head's induction score."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer


def heads(
    model: Annotated[
        Literal["hf-icl", "metaicl", "moattn"], typer.Option(help="The back end.")
    ] = "hf-icl",
    model_args: Annotated[
        list[str] | None, typer.Option("--model_args", help="As for lm_eval.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="A GPU if there is one, by default.")] = None,
    top: Annotated[int, typer.Option(min=1, help="The number of heads in the table.")] = 10,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only the scores, as JSON, layers by heads.")
    ] = False,
    output_path: Annotated[
        Path | None,
        typer.Option("--output_path", help="A folder of results, for the scores and the heat map."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in reports.")] = None,
) -> None:
    """Find a model's induction heads."""
    from icl_tasks.experiments.induction import (
        heads_figure,
        heads_path,
        heads_text,
        store_heads,
        top_heads_table,
    )
    from icl_tasks.files import write_atomically
    from icl_tasks.harness.registration import register
    from icl_tasks.report.plotter import figure_files
    from icl_tasks.report.terminal import print_parts
    from icl_tasks.results.identity import default_name
    from icl_tasks.study.arguments import parse_pairs
    from icl_tasks.study.model import ModelSpec

    register()
    spec = ModelSpec(model, parse_pairs("--model_args", model_args or [], device=device), name=name)
    lm, name = spec.load(), name or default_name(spec.identity)
    scores, written = store_heads(output_path, name, spec.identity, lm).induction, []
    if output_path:
        written = [heads_path(output_path, spec.identity)]
        for file, content in figure_files(heads_figure({name: scores})).items():
            written.append(written[0].parent / file)
            write_atomically(written[-1], content)
    if as_json:
        print(json.dumps({"induction": scores}))
    else:
        print_parts([top_heads_table(name, scores, top)])
        print(heads_text(scores), *(f"Wrote {path}" for path in written), sep="\n")
