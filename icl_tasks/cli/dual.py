"""`icl-eval dual`: prints and plots the metrics of a folder of activation logs."""

import json
from pathlib import Path
from typing import Annotated

import typer


def dual(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The activations= of a run.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only the means, as JSON, in place of the tables.")
    ] = False,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output_path",
            help="For the plot and dual.json. By default DIR, and with --json nowhere.",
        ),
    ] = None,
) -> None:
    """Compare in-context learning with finetuning, from activation logs. No model is needed."""
    from icl_tasks.experiments.dual.section import by_layer_figure, dual_json, dual_tables
    from icl_tasks.experiments.dual.summary import analyse
    from icl_tasks.files import write_atomically
    from icl_tasks.report.terminal import print_parts

    results = analyse(folder)
    if as_json:
        print(json.dumps({result.dataset: result.means for result in results}, indent=1))
    else:
        print_parts(dual_tables(results))
    if output_path or not as_json:
        from icl_tasks.report.folder import NO_PART
        from icl_tasks.report.plotter import figure_files

        files = figure_files(by_layer_figure(NO_PART, results))
        files["dual.json"] = dual_json(results).encode()
        paths = {(output_path or folder) / name: content for name, content in files.items()}
        for path, content in paths.items():
            write_atomically(path, content)
        if not as_json:
            print(f"By layer: {', '.join(map(str, paths))}")
