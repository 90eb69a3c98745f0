"""Says whether worked examples teach a model the steps, or only the form of the answer."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from icl_tasks.analysis.contrasts import GOLD, NO_DEMOS
from icl_tasks.analysis.estimator import COLUMNS, Estimate
from icl_tasks.analysis.intervals import Interval, interval_of
from icl_tasks.analysis.pairing import paired_sum
from icl_tasks.analysis.runs import Run, outgrown
from icl_tasks.analysis.series import ABOUT, Series, preferred_ks
from icl_tasks.analysis.table import Runs
from icl_tasks.experiments.worked import STRICT, TOKENS
from icl_tasks.report import wording as words
from icl_tasks.report.document import Cell, Entry, Fold, Section, Table, section

_NO_STEPS = "no_rationale"
_SPOILT_STEPS = ("other_rationale", "shuffled_steps", "wrong_numbers")
_HEADERS = ("Demonstrations", "Accuracy", "Minus gold", "Strict", "Minus gold", "Tokens")


class _Study:
    """One model's variants on one dataset, each set against the gold demonstrations."""

    def __init__(self, series: Series, k: int, runs: Mapping[str, Run]) -> None:
        self.series, self.k, self.runs, self.gold = series, k, runs, runs[GOLD]
        self.estimates: dict[tuple[str, str, str | None], Estimate] = {}
        """By variant, metric and what is subtracted, which is `GOLD` or nothing."""
        for (variant, run), metric in product(runs.items(), ("acc", STRICT, TOKENS)):
            if metric in run.result.scores:
                self.estimates[variant, metric, None] = Estimate.of(run, metric=metric)
                if variant != GOLD and metric in self.gold.result.scores:
                    effect = Estimate.between(self.gold.subset, run, self.gold, metric)
                    self.estimates[variant, metric, GOLD] = effect

    def lead_over(self, variant: str, metric: str = "acc") -> Estimate:
        return Estimate.between(self.gold.subset, self.gold, self.runs[variant], metric)

    def form(self) -> Interval:
        """How much more demonstrations add to strict accuracy than to accuracy."""
        scores = [self.runs[v].score(m) for m in (STRICT, "acc") for v in (GOLD, NO_DEMOS)]
        return interval_of(paired_sum([1, -1, -1, 1], scores, 0).uncertainty)

    def reading(self) -> str:
        """Answers the question as far as the intervals do."""
        leads = {variant: self.lead_over(variant) for variant in self.runs if variant != GOLD}
        first = next(iter(leads.values()))
        if (none := words.verdict(first.interval, first.caveats, "", "")).detail:
            return f"There is no verdict ({none.detail})."
        gain, steps = (leads[v].interval if v in leads else None for v in (NO_DEMOS, _NO_STEPS))
        in_strict = {v for v in leads if _is_gain(self.lead_over(v, STRICT).interval)}
        form = self.form() if NO_DEMOS in in_strict else None  # or a loss in acc would pass for it
        if gain is None or steps is None:
            answer = f"The answer needs both {NO_DEMOS} and {_NO_STEPS}."
        elif _is_gain(gain) and _is_gain(steps) and _NO_STEPS in in_strict:
            answer = "Worked examples teach this model the steps."
        elif _is_gain(gain):
            answer = "Worked examples help this model, but their steps are not shown to."
        elif gain.excludes_zero:
            answer = "Worked examples lower this model's accuracy."
        elif _is_gain(form):
            answer = "Only the form of the answer is shown to be taught."
        else:
            answer = "Worked examples are not shown to teach this model the steps or the form."
        sizes = {
            "Against no demonstrations, they change its accuracy by {}.": gain,
            "Against final answers alone, the steps are worth {}.": steps,
            "The form alone is worth {} of strict accuracy.": form,
        }
        facts = [text.format(_in_points(size)) for text, size in sizes.items() if size]
        spoilt = (v for v in _SPOILT_STEPS if v in leads and _is_gain(leads[v].interval))
        if worse := [self.runs[variant].label.lower() for variant in spoilt]:
            facts.append(f"It does worse with {', and with '.join(worse)}.")
        return " ".join((answer, *facts))

    def rows(self) -> Iterator[dict[str, Any]]:
        about = self.series.about(self.k) | {"dataset": self.gold.subset.dataset}
        for (variant, metric, minus), value in self.estimates.items():
            yield about | {"metric": metric, "variant": variant, "minus": minus} | value.row()
        if NO_DEMOS in self.runs:
            form, names = self.form(), {"metric": "form", "variant": GOLD, "minus": NO_DEMOS}
            ends = {"estimate": form.mean, "low": form.low, "high": form.high}
            yield about | names | self.lead_over(NO_DEMOS).row() | ends

    def cells(self, variant: str) -> Iterator[Cell]:
        run, loops = self.runs[variant], self.runs[variant].result.scores.get("loops")
        detail = f"{words.points(loops)}% of replies loop" if loops else ""
        yield Cell(run.label, detail, caveats=self.lead_over(variant).caveats)
        for metric, minus in product(("acc", STRICT), (None, GOLD)):
            value = self.estimates.get((variant, metric, minus))
            yield words.score_cell(value.interval if value else None, sign="+" if minus else "")
        tokens = run.result.scores.get(TOKENS)
        yield words.number(words.UNDEFINED if tokens is None else f"{tokens:,.0f}")

    def entry(self) -> Entry:
        subset, reading, rows = self.gold.subset, self.reading(), [*self.rows()]
        title = f"{self.series.name}: {subset.dataset}, k = {self.k}"
        cells = [[*self.cells(variant)] for variant in self.runs]
        notes = [reading, words.coverage({subset.dataset: subset.examples})]
        table = Table(title, _HEADERS, cells, notes, drawn=2)
        data = self.series.about(self.k, ["metric"]) | {"dataset": subset.dataset}
        estimates = [{key: row[key] for key in row if key not in data} for row in rows]
        data |= {"reading": reading, "estimates": estimates}
        return Entry(Fold(title, [table]), data, rows, [table])


@section("reasoning", reasoning=(*ABOUT, "dataset", "variant", "minus", *COLUMNS))
def reasoning(runs: Runs) -> Section:
    worked = (series for series in runs.shown if series.key.kind == "worked")
    entries = [s.entry() for of in worked for k in preferred_ks(of) for s in _studies(of, k)]
    lead = (
        "Do worked examples teach a model the steps, or only the form of the answer? Accuracy "
        "takes a reply's last box, or else its last number, so a gain in it includes learning to "
        "end on the answer. Strict accuracy takes only the demonstrated closing sentence. Both are "
        "in points, and differences are paired, with 95% intervals. Tokens are the mean of a "
        "reply, reasoning included."
    )
    return Section.of("reasoning", "Steps or form", lead, entries)


def _studies(series: Series, k: int) -> Iterator[_Study]:
    """For each dataset, the examples on which the most variants stand beside gold ones."""
    names = [NO_DEMOS, GOLD, _NO_STEPS, *_SPOILT_STEPS, *sorted(series.variants)]
    by_subset = {subset: of for subset, of in series.by_subset(k, names).items() if GOLD in of}
    by_size = sorted(by_subset, key=lambda s: (s.dataset, len(by_subset[s]), s.examples))
    for runs in {subset.dataset: by_subset[subset] for subset in by_size}.values():
        if len(runs) > 1 and not outgrown(runs.values()):
            yield _Study(series, k, runs)


def _is_gain(value: Interval | None) -> bool:
    return value is not None and value.excludes_zero and value.mean > 0


def _in_points(value: Interval) -> str:
    cell = words.difference_cell(value)
    return f"{cell.text} points" + f" ({cell.detail})" * bool(cell.detail)
