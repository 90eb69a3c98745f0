"""Gathers every analysis into a report, and says in which order their sections stand."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from icl_tasks.analysis.confidence import with_confidence
from icl_tasks.analysis.intervals import Metric
from icl_tasks.analysis.names import chosen_models
from icl_tasks.analysis.runs import runs_of
from icl_tasks.analysis.table import Runs
from icl_tasks.errors import IclError
from icl_tasks.report.document import SECTIONS, Analysis, Part, Section
from icl_tasks.report.wording import counted
from icl_tasks.results.reading import read_results

_MODULES = (
    *("profile", "effects", "published", "leaderboard", "history", "variant_figures", "curves"),
    *("task_metrics", "comparisons", "spreads", "reasoning", "ablation", "knockout"),
    *("task_vectors", "function_vectors", "dual.section", "momentum", "search.section", "scores"),
)
# Anchors. `None` stands for all others, which keep the order of the modules.
_ON_THE_PAGE = (
    *("profile", "search", "summary", "published", "leaderboard", "history", "mechanisms", None),
    *("effects", "comparisons", "dual", "momentum", "replies", "scores", "notes"),
)
_IN_THE_TERMINAL = (
    *("profile", "search", "summary", "scores", "replies", "published", "leaderboard"),
    *("comparisons", "mechanisms", None, "dual", "momentum"),
)


def analyses() -> list[Analysis]:
    """Gives the built-in analyses in their order, and then any others."""
    modules = [import_module(f"{__package__}.{name}").__name__ for name in _MODULES]
    places = {module: place for place, module in enumerate(modules)}
    return sorted(SECTIONS.values(), key=lambda a: places.get(a.build.__module__, len(places)))


def read_runs(
    folders: Sequence[Path],
    models: Sequence[str] = (),
    renames: Sequence[str] = (),
    metric: Metric | None = None,
    reference: str | None = None,
) -> Runs:
    """Reads folders into the table of runs. The other arguments are `icl-eval report`'s."""
    results = chosen_models(read_results(folders, measure=with_confidence), models, renames)
    return Runs(runs_of(results, metric), folders, reference, bool(models), thins_histories=True)


def sections_of(runs: Runs) -> tuple[str, list[Section]]:
    """Gives a line on what was read, and all sections in the page's order."""
    sections = [section for analysis in analyses() for section in analysis.sections(runs)]
    counts = {
        "model": len({run.model for run in runs.rows}),
        "dataset": len({run.subset.dataset for run in runs.current}),
        "result": len(runs.rows),
        **{noun: count for section in sections for noun, count in section.counts.items()},
    }
    if not any(counts.values()):
        raise IclError(
            f"There are no results of icl_* tasks in {', '.join(map(str, runs.folders))}. Name a "
            "folder that was the --output_path of icl-eval run or of lm_eval."
        )
    overview = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    return overview, _ordered(sections, _ON_THE_PAGE)


def printed_parts(overview: str, sections: Sequence[Section]) -> list[Part]:
    """Chooses what `icl-eval report` prints. The summary stands in for the table of all scores."""
    has_summary = any(section.anchor == "summary" and section.printed for section in sections)
    kept = [section for section in sections if section.anchor != "scores" or not has_summary]
    return [f"{overview}.\n", *(p for s in _ordered(kept, _IN_THE_TERMINAL) for p in s.printed)]


def _ordered(sections: Sequence[Section], anchors: Sequence[str | None]) -> list[Section]:
    return sorted(sections, key=lambda s: anchors.index(s.anchor if s.anchor in anchors else None))
