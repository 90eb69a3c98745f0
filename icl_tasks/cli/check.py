"""`icl-eval check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from icl_tasks.errors import IclError

if TYPE_CHECKING:
    from icl_tasks.results.result import TaskResult


def add_to(app: typer.Typer) -> None:
    app.command()(check)


def check(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="The --output_path of icl-eval run or of lm_eval."),
    ],
    baseline: Annotated[Path | None, typer.Option(help="A folder of earlier results.")] = None,
    thresholds: Annotated[Path | None, typer.Option(help="A YAML file of least scores.")] = None,
    tolerance: Annotated[
        float, typer.Option(help="The drop that is always allowed. 0.01 is one point.")
    ] = 0.01,
    metric: Annotated[
        Literal["acc", "macro_f1"],
        typer.Option(help="For classification. Multiple choice always has acc."),
    ] = "macro_f1",
    name: Annotated[str | None, typer.Option(help="Check only this model.")] = None,
    baseline_name: Annotated[
        str | None, typer.Option("--baseline_name", help="Use only this model of the baseline.")
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output_path", help="A file for the Markdown summary.")
    ] = None,
) -> None:
    """Fail if a score has dropped beyond the tolerance and the noise, or a task is missing."""
    if baseline is None and thresholds is None:
        raise IclError("There is nothing to check against. Add --baseline or --thresholds.")
    if baseline is None and baseline_name is not None:
        raise IclError("--baseline_name needs --baseline.")
    if not 0 <= tolerance < 1:
        raise IclError(
            f"--tolerance is a fraction, so 0.01 is one point. It cannot be {tolerance:g}."
        )

    from icl_tasks.data.yaml_file import read_validated
    from icl_tasks.files import write_atomically
    from icl_tasks.study import gate
    from icl_tasks.study.gate_summary import passed, summarise

    results = gate.of_model(_read(folders), name, "--name")
    comparisons: list[gate.Comparison] = []
    if baseline:
        earlier = _read([baseline])
        if baseline_name is None and any(result.model == name for result in earlier):
            baseline_name = name
        earlier = gate.of_model(earlier, baseline_name, "--baseline_name")
        comparisons += gate.against_baseline(results, earlier, metric)
    if thresholds:
        listed = read_validated(thresholds, gate.Thresholds, "thresholds").thresholds
        comparisons += gate.against_thresholds(results, listed, metric)
    rulings = gate.rule(comparisons, tolerance)
    summary = summarise(rulings, tolerance)
    print(summary, end="")
    if output_path:
        write_atomically(output_path, summary)
    raise typer.Exit(0 if passed(rulings) else 1)


def _read(folders: list[Path]) -> "list[TaskResult]":
    from icl_tasks.results.reading import read_results

    if results := read_results(folders):
        return results
    raise IclError(
        f"There are no results of icl tasks in {', '.join(map(str, folders))}. Name the "
        "--output_path of icl-eval run or of lm_eval."
    )
