"""Writes a report's files, and touches no file that an earlier report did not write."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from icl_tasks.errors import IclError
from icl_tasks.files import write_atomically
from icl_tasks.report.drawing import experiment_figure
from icl_tasks.report.dual_figure import by_layer_figure
from icl_tasks.report.experiments import EXPERIMENTS
from icl_tasks.report.figures import CREATOR, creator_of, figure_files
from icl_tasks.report.findings import FORMAT, Findings, as_json
from icl_tasks.report.pages import as_html, as_markdown
from icl_tasks.report.scores import scores_csv
from icl_tasks.report.sections import sections_of

PAGE = "index.html"

# A file tells by itself whether it is ours, so no list of files can be lost or go stale.
_SIGNATURES = {".csv": '"model","task","k","dataset"', ".json": f'"format": "{FORMAT}"'}


def write_report(findings: Findings, folder: Path) -> list[str]:
    """Writes the report, deletes what is left of an earlier one, and returns the files' names."""
    files = report_files(findings)
    try:
        _refuse_to_overwrite(folder, files)
        for name, content in files.items():
            write_atomically(folder / name, content)
        for path in _earlier(folder):
            if path.relative_to(folder).as_posix() not in files:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise IclError(
            f"Cannot use {error.filename}: {error.strerror}. Choose another --output_path."
        ) from None
    return list(files)


def report_files(findings: Findings) -> dict[str, bytes | str]:
    figures: dict[str, bytes] = {}
    for name, panels in findings.experiments.items():
        figures |= figure_files(name, partial(experiment_figure, findings.specs[name], panels))
    for name, results in findings.dual.items():
        figures |= figure_files(name, partial(by_layer_figure, results))
    sections = sections_of(findings)
    return {
        **figures,
        **({"scores.csv": scores_csv(findings.runs)} if findings.runs else {}),
        "report.json": as_json(findings),
        "report.md": as_markdown(findings, sections),
        PAGE: as_html(findings, sections, figures),
    }


def _refuse_to_overwrite(folder: Path, files: Mapping[str, object]) -> None:
    for path in (folder / name for name in files):
        if path.exists() and not _is_ours(path):
            raise IclError(
                f"{path} was not written by icl-eval report, which would replace it. Move it, or "
                "choose another --output_path."
            )


def _earlier(folder: Path) -> list[Path]:
    """Finds our files that one report may have and the next may not, but no renamed copy."""
    fixed = re.compile(rf"({'|'.join(EXPERIMENTS)}|dual_[1-9]\d*)\.(pdf|svg)")
    creators = {path: CREATOR for path in folder.glob("figures/*") if fixed.fullmatch(path.name)}
    creators |= {path: creator_of(path.stem) for path in folder.glob("figures/variant_*")}
    creators[folder / "scores.csv"] = CREATOR
    return [path for path, creator in creators.items() if _is_ours(path, creator)]


def _is_ours(path: Path, creator: str = CREATOR) -> bool:
    return path.is_file() and _SIGNATURES.get(path.suffix, creator).encode() in path.read_bytes()
