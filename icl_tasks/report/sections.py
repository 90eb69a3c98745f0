"""Lays the findings out as sections."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from icl_tasks.report.caveats import CAVEATS, gather_caveats
from icl_tasks.report.comparison_tables import comparisons_section, printed_comparisons
from icl_tasks.report.curve_parts import curves_section, ends_table
from icl_tasks.report.document import (
    Cell,
    Chart,
    Definitions,
    Fold,
    Part,
    Picture,
    ReportTable,
    Row,
    Section,
    counted,
    coverage,
    difference_cell,
    number,
    points,
    reading_cell,
    score_cell,
)
from icl_tasks.report.dual_tables import dual_section
from icl_tasks.report.effect_tables import effects_over_k, effects_section, label_tables
from icl_tasks.report.experiments import Panel
from icl_tasks.report.findings import Findings
from icl_tasks.report.history_parts import history_section
from icl_tasks.report.leaderboard import Board, Leaderboard, Place
from icl_tasks.report.measures import heading
from icl_tasks.report.mechanisms_tables import mechanisms_section, printed_mechanisms
from icl_tasks.report.momentum_tables import momentum_section
from icl_tasks.report.published_tables import published_section
from icl_tasks.report.score_tables import k_used_cell, replies_section, reply_tables, scores_section
from icl_tasks.report.selection_tables import selection_table, selections_section
from icl_tasks.report.spread_parts import spreads_section, spreads_table

_MOST_PRINTED_SCORES, _MOST_PRINTED_TABLES = 40, 4


def sections_of(findings: Findings) -> list[Section]:
    """Gives the sections that have something to say, in the page's order."""
    sections = [
        _summary(findings),
        published_section(findings.published),
        _leaderboard(findings.leaderboard),
        history_section(findings.histories),
        *(_experiment(name, findings) for name in findings.experiments),
        curves_section(findings.curves),
        selections_section(findings.selections),
        spreads_section(findings.spreads),
        *([effects_section(findings.models)] if findings.models else []),
        comparisons_section(findings.comparisons),
        mechanisms_section(findings.mechanisms),
        dual_section(findings.dual, findings.unfinished),
        momentum_section(findings.momentum),
        replies_section(findings.runs),
        scores_section(findings.runs),
        _notes(findings),
    ]
    return [section for section in sections if section.parts]


def printed_parts(findings: Findings) -> list[Part]:
    """Chooses what `icl-eval report` prints."""
    parts: list[Part] = [overview(findings) + ".\n"]
    if (summary := _summary(findings)).parts:
        parts += [summary.lead + "\n", *summary.parts]
    elif len(findings.runs) <= _MOST_PRINTED_SCORES:
        parts += scores_section(findings.runs).parts
    replies = list(reply_tables(findings.runs))
    if 0 < sum(len(table.rows) for table in replies) <= _MOST_PRINTED_SCORES:
        parts += ["Unanswered calls and off-label replies, in percent.\n", *replies]
    parts += published_section(findings.published).parts
    if boards := _leaderboard(findings.leaderboard).parts:
        parts += ["Leaderboard, by the score with gold labels.\n", *boards]
    parts += printed_comparisons(findings.comparisons)
    parts += printed_mechanisms(findings.mechanisms)
    for tables in (
        [*map(ends_table, findings.curves)],
        [*map(selection_table, findings.selections)],
        [*map(spreads_table, findings.spreads)],
    ):
        parts += tables if len(tables) <= _MOST_PRINTED_TABLES else []
    dual = dual_section(findings.dual, findings.unfinished)
    return [*parts, *dual.parts, *momentum_section(findings.momentum).parts]


def overview(findings: Findings) -> str:
    runs = findings.runs
    counts = {
        "model": len({run.model for run in runs}),
        "dataset": len({run.subset.dataset for run in runs}),
        "result": len(runs),
        "heat map": len(findings.mechanisms.heads),
        "activation log": len(findings.dual),
        "momentum experiment": len(findings.momentum),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def _summary(findings: Findings) -> Section:
    lead = (
        "Scores in points with gold and with random labels in the demonstrations, and their paired "
        "difference with its 95% interval."
    )
    parts: list[Part] = [*label_tables(findings.models)]
    if parts and any(run.record.dataset == "sample" for run in findings.runs):
        parts.append(
            "sample is model-written and model-labelled. It shows the tool, not a finding."
        )
    return Section("summary", "Do the labels matter?", lead, parts)


def _leaderboard(leaderboard: Leaderboard) -> Section:
    parts: list[Part] = [*map(_board, leaderboard.boards)]
    rows = [
        Row((Cell(found.model, heading(found, found.method)), Cell(found.reason)))
        for found in leaderboard.unranked
    ]
    if rows:
        parts.append(ReportTable("Left out of the leaderboard", ("Model", "Why"), rows))
    lead = (
        "Scores with gold labels. A table holds only runs with the same data, examples, seeds, k "
        "and icl_* settings; tokenizer and window may differ. The gap to the first is paired, and "
        "is not corrected for the number of models."
    )
    return Section("leaderboard", "Leaderboard", lead, parts)


def _board(board: Board) -> ReportTable:
    notes = list(_scope_notes(board, board.other_ks))
    if any("unanswered" in place.caveats for place in board.places):
        notes.append("A call that one model left unanswered is left out of every model's score.")
    return ReportTable(
        heading(board, board.method, f"k = {board.k}"),
        ("Model", "Score", "k_used", "Gap to first", "Reading"),
        [_place_row(place, board.places[0]) for place in board.places],
        [" ".join(notes)],
        reference=board.chance,
    )


def _place_row(place: Place, first: Place) -> Row:
    gap, reading = number(""), Cell("")
    if place.gap:
        gap = difference_cell(place.gap)
        reading = reading_cell(place.gap, {**first.caveats, **place.caveats}, below="lower")
    name = Cell(f"{place.rank}. {place.model}", caveats=place.caveats)
    return Row(
        (name, score_cell(place.score), k_used_cell(place.k_used), gap, reading), place.score
    )


def _experiment(name: str, findings: Findings) -> Section:
    spec, panels = findings.specs[name], findings.experiments[name]
    numbers = Fold("The numbers", [_panel_table(panel) for panel in panels])
    parts: list[Part] = [Chart(name)]
    if spec.over_k:
        notes = (" ".join((f"{panel_title(panel)}.", *panel_notes(panel))) for panel in panels)
        parts = [Picture(name, "Scores against the number of demonstrations"), *notes]
        drawn = {cluster.model for panel in panels for cluster in panel.clusters}
        parts += effects_over_k([m for m in findings.models if m.model in drawn], spec.effects)
    if findings.in_between:
        parts.append("Of a long history, only the first model and the last are shown here.")
    return Section(name, spec.title, spec.question, [*parts, numbers])


def _panel_table(panel: Panel) -> ReportTable:
    arms = {bar.arm: None for cluster in panel.clusters for bar in cluster.bars}
    rows = []
    for cluster in panel.clusters:
        cells = {
            bar.arm: replace(score_cell(bar.score), caveats=cluster.own_caveats(bar))
            for bar in cluster.bars
        }
        name = Cell(cluster.model, cluster.method, caveats=cluster.shared_caveats)
        rows.append(Row((name, *(cells.get(arm, number("")) for arm in arms))))
    headers = ("Model", *map(panel.arm_name, arms))
    return ReportTable(panel_title(panel), headers, rows)


def panel_title(panel: Panel) -> str:
    return heading(panel, *([f"k = {panel.k}"] if panel.k else []))


def panel_notes(panel: Panel) -> Iterator[str]:
    omitted = [(cluster, arm) for cluster in panel.clusters for arm in cluster.left_out]
    ks = sorted({arm.k for _, arm in omitted if panel.k is not None} - {panel.k, 0})
    yield from _scope_notes(panel, ks)
    for cluster, found in itertools.groupby(omitted, lambda pair: pair[0]):
        if arms := [panel.arm_name(arm) for _, arm in found if arm.k not in ks]:
            whose = f"{cluster.model} ({cluster.method})"
            yield f"Left out for {whose}, which ran them on other examples: {'; '.join(arms)}."


def _scope_notes(shown: Panel | Board, other_ks: Sequence[int]) -> Iterator[str]:
    yield coverage(shown.datasets, shown.left_out)
    if shown.chance is not None:
        yield f"Chance is {points(shown.chance)}."
    if other_ks:
        yield f"Results at k = {', '.join(map(str, other_ks))} are left out."


def _notes(findings: Findings) -> Section:
    present = {*gather_caveats(findings.runs)}
    present |= {"unequal_k_used"} if "fewer_demos" in present else set()
    present |= {"unpaired"} if {"unanswered", "no_predictions"} <= present else set()
    terms = [(c.label, f"{c.meaning}.") for key, c in CAVEATS.items() if key in present]
    terms += [
        (
            "95% interval",
            "It counts the choice of demonstrations (seeds) and of examples. The datasets are "
            "taken as fixed, and weigh the same in a mean.",
        ),
        (
            "not distinguishable",
            "The interval spans zero. The effect may still be as large as the interval's ends.",
        ),
        ("chance", "The expected score of guessing uniformly, on the whole evaluation set."),
    ]
    if usual := ", ".join(map("=".join, findings.settings)):
        terms.append(("settings", f"Unless a name says otherwise: {usual}."))
    return Section("notes", "How to read this", "", [Definitions(terms)] if findings.runs else [])
