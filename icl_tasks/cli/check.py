"""`icl-eval check`: fails if a model has become worse."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from icl_tasks.cli.flags import Folders
from icl_tasks.errors import IclError

if TYPE_CHECKING:
    from icl_tasks.results.result import TaskResult

TOLERANCE, MAX_DROP = 0.01, 0.1


def check(
    folders: Folders,
    baseline: Annotated[Path | None, Option(help="A folder of earlier results.")] = None,
    thresholds: Annotated[Path | None, Option(help="Least scores or effects, as YAML.")] = None,
    tolerance: Annotated[
        float | None,
        Option(
            help="The drop that is always allowed. 0.01 is one point.", show_default=str(TOLERANCE)
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            "--max_drop",
            help="Any larger drop fails, whatever the noise.",
            show_default=str(MAX_DROP),
        ),
    ] = None,
    metric: Annotated[
        str | None, Option(help="Judge the results that have it by this, as acc_norm.")
    ] = None,
    name: Annotated[str | None, Option(help="Check only this model.")] = None,
    baseline_name: Annotated[
        str | None, Option("--baseline_name", help="Use only this model of the baseline.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--output_path", help="A file for the Markdown summary.")
    ] = None,
) -> None:
    """Fail if a score has dropped, a model newly answers one class, or a task is missing."""
    if baseline is None and thresholds is None:
        raise IclError("There is nothing to check against. Add --baseline or --thresholds.")
    if baseline is None and baseline_name is not None:
        raise IclError("--baseline_name needs --baseline.")
    tolerance, max_drop = _allowed(tolerance, max_drop)

    from icl_tasks.data.yaml_file import read_validated
    from icl_tasks.files import write_atomically
    from icl_tasks.results.naming import given_name
    from icl_tasks.results.result import check_metric
    from icl_tasks.study.gate.checks import Check, against_baseline
    from icl_tasks.study.gate.releases import of_model
    from icl_tasks.study.gate.summary import summarise
    from icl_tasks.study.gate.thresholds import Thresholds, against_thresholds
    from icl_tasks.study.gate.verdicts import Allowance, judge, passed

    results = of_model(_read(folders), name, "--name")
    check_metric(metric, results)
    checks: list[Check] = []
    if baseline:
        earlier = _read([baseline])
        shared = given_name(results[0])
        if name and baseline_name is None and shared in map(given_name, earlier):
            baseline_name = shared
        earlier = of_model(earlier, baseline_name, "--baseline_name")
        checks += against_baseline(results, earlier, metric)
    if thresholds:
        listed = read_validated(thresholds, Thresholds, "thresholds", "docs/check.md").thresholds
        checks += against_thresholds(results, listed, metric)
    allowance = Allowance(tolerance, max_drop)
    judged = judge(checks, allowance)
    summary = summarise(judged, allowance)
    print(summary, end="")
    if output_path:
        write_atomically(output_path, summary)
    raise Exit(0 if passed(judged) else 1)


def _allowed(tolerance: float | None, max_drop: float | None) -> tuple[float, float]:
    """Fills in the tolerance and the largest drop. A default gives way to what the user said."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise IclError(
            f"--tolerance is a fraction, so 0.01 is one point. It cannot be {tolerance:g}."
        )
    if max_drop is not None and not 0 <= max_drop <= 1:
        raise IclError(
            f"--max_drop is a fraction, so 0.1 is ten points. It cannot be {max_drop:g}."
        )
    if max_drop is None:
        max_drop = max(MAX_DROP, tolerance or 0)
    if tolerance is None:
        tolerance = min(TOLERANCE, max_drop)
    if tolerance > max_drop:
        raise IclError(
            f"--tolerance {tolerance:g} allows a drop that --max_drop {max_drop:g} forbids. "
            "Lower the first, or raise the second."
        )
    return tolerance, max_drop


def _read(folders: list[Path]) -> "list[TaskResult]":
    from icl_tasks.results.reading import read_results

    if results := read_results(folders):
        return results
    raise IclError(
        f"There are no results of icl tasks in {', '.join(map(str, folders))}. Name the "
        "--output_path of icl-eval run or of lm_eval."
    )
