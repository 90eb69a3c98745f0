"""The `ablate` arguments, and what ablating heads costs a model."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from icl_tasks.analysis.contrasts import GOLD, RANDOM, Contrast
from icl_tasks.analysis.estimator import COLUMNS
from icl_tasks.analysis.labels import natural_key
from icl_tasks.analysis.series import ABOUT, Series
from icl_tasks.analysis.table import Runs
from icl_tasks.attributes import replaced
from icl_tasks.errors import IclError
from icl_tasks.experiments.against_whole import WHOLE, Changes, beside_wholes, entry_of, sweeps_by_k
from icl_tasks.experiments.function_vectors import prompts_for_ablation
from icl_tasks.experiments.induction import (
    Head,
    Scores,
    heads_figure,
    ranked_heads,
    reported_heads,
    spelled,
    top_heads_table,
)
from icl_tasks.protocol.intervention import Intervention
from icl_tasks.report.document import Entry, Fold, Section, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point

_CONTROL_OF = {"induction": "control", "function": "function_control"}
_LOOKS = {
    "induction": Look("Induction heads", "#d55e00"),
    "control": Look("Control", "#0072b2"),
    "function": Look("Function heads", "#882255"),
    "function_control": Look("Function heads' control", "#44aa99"),
}
_HEAD = re.compile(r"l([0-9]{1,6})h([0-9]{1,6})")
_SHARE = re.compile(rf"({'|'.join(_LOOKS)}):([0-9]*\.?[0-9]+)%?")
_CONTROL_SCORE = 0.2  # a head that scores more may itself be of the kind that it is a control for


class HeadShare(NamedTuple):
    """The top `percent` of the heads of one kind, or as many others as their control."""

    kind: str
    percent: Decimal

    def __str__(self) -> str:
        return f"{self.kind}:{self.percent.normalize():f}"

    @property
    def is_control(self) -> bool:
        return self.kind not in _CONTROL_OF

    @property
    def by_effect(self) -> bool:
        """Whether heads are ranked by their indirect effect, and not by their induction score."""
        return self.kind.startswith("function")


def parse_ablate(value: object) -> tuple[Head, ...] | HeadShare:
    """Reads `L5H1+L7H10` as heads, sorted and each once, and `induction:3` as a share."""
    parts = [part.strip() for part in str(value).lower().split("+")]
    if share := _SHARE.fullmatch("+".join(parts)):
        if not 0 < (percent := Decimal(share[2])) <= 100:
            raise IclError(f"ablate={value} needs a percentage above 0 and at most 100.")
        return HeadShare(share[1], percent)
    heads = [Head(int(match[1]), int(match[2])) for match in map(_HEAD.fullmatch, parts) if match]
    if len(heads) < len(parts):
        raise IclError(
            f"Cannot read ablate={value}. Name heads by layer and number, as in L5H1+L7H10, or "
            "write induction:3 or function:3 for the top 3% of heads, and control:3 or "
            "function_control:3 for their control."
        )
    return tuple(sorted(set(heads)))


def share_of(ablate: str | None) -> HeadShare | None:
    """Gives the share that a value of `ablate` stands for, unless it names its heads."""
    heads = None if ablate in (None, WHOLE) else parse_ablate(ablate)
    return heads if isinstance(heads, HeadShare) else None


def heads_of_share(share: HeadShare, scores: Scores, draw: int = 0) -> tuple[Head, ...]:
    """The top heads, or their control: in each of their layers, as many with a low score."""
    ranked = ranked_heads(scores)
    top = ranked[: math.ceil(share.percent * len(ranked) / 100)]
    if not share.is_control:
        return tuple(sorted(top))
    # An indirect effect has no scale of its own, so the best head's stands for 1.
    limit = _CONTROL_SCORE * (scores[top[0].layer][top[0].number] if share.by_effect else 1)
    control = []
    for layer, count in Counter(head.layer for head in top).items():
        order = np.random.RandomState([draw, layer]).permutation(len(scores[layer]))
        low = [Head(layer, n) for n in order.tolist() if scores[layer][n] < limit]
        others = [head for head in low if head not in top]
        if len(others) < count:
            measure = "indirect effect" if share.by_effect else "induction score"
            raise IclError(
                f"ablate={share} needs {count} other heads in layer {layer} whose {measure} is "
                f"under {limit:.2g}, and there are {len(others)}. Choose a lower percentage, or "
                "name the heads."
            )
        control += others[:count]
    return tuple(sorted(control))


_EFFECTS: dict[Hashable, Scores] = {}
"""By a model's fingerprint and the prompts, since a study loads a model anew for each ablation."""


class Ablation(Intervention):
    """Replaces the outputs of the heads in `ablate` by zero, or by their mean on a task's pool."""

    arguments: ClassVar = {"ablate": None, "ablation": "zero"}

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        self.by: str = given["ablation"]
        if self.by not in ("zero", "mean"):
            raise IclError(f"ablation must be zero or mean, not {self.by!r}.")
        if self.values["ablate"] is None:
            raise IclError("ablation=mean needs heads. Add ablate=, such as ablate=induction:3.")
        if given.get("tp_plan"):
            raise IclError(
                "tp_plan splits a layer's heads, so ablate= needs parallelize=True instead."
            )
        self._share = share = share_of(self.values["ablate"])
        self._varies = bool(share and share.kind != "induction")  # by dataset or by seed
        if self._varies or self.by == "mean":
            cause = f"ablate={share}" if self._varies else "ablation=mean"
            self.why_no_cache = (
                f"With {cause} a score depends on the task's pool or seed, and --use_cache would "
                "give it to any request with the same text. Leave out --use_cache; icl-eval run "
                "resumes without."
            )

    @classmethod
    def normalised(cls, name: str, value: Any) -> Any:
        if name != "ablate":
            return value
        return str(heads) if isinstance(heads := parse_ablate(value), HeadShare) else spelled(heads)

    @classmethod
    def is_drawn(cls, value: Any) -> bool:
        return bool((share := share_of(value)) and share.is_control)

    def prepare(self, lm: Any) -> None:
        from accelerate.utils import broadcast_object_list

        from model_adapters.cache_guard import fingerprint
        from model_adapters.interventions.heads import check_heads, mean_outputs

        def means(texts: Sequence[str]) -> Any:
            return mean_outputs(lm.model, [lm.tok_encode(text)[: lm.max_length] for text in texts])

        self._lm, self._means, share = lm, lru_cache(maxsize=1)(means), self._share
        asked = parse_ablate(self.values["ablate"])
        self._heads = () if isinstance(asked, HeadShare) else asked
        self._induction: Scores = ()
        check_heads(lm.model, self._heads)
        if share and share.by_effect:
            self._fingerprint = fingerprint(lm)
        elif share:
            self._induction = lm.induction_scores()
            if lm.world_size > 1:  # devices may round a near-tie differently
                (self._induction,) = broadcast_object_list([self._induction])
            self._heads = heads_of_share(share, self._induction)  # or refuses a control at once
        heads = "the heads that each task's record has in by_seed"
        heads = heads if self._varies else spelled(self._heads)
        lm.say(f"ablates {heads}{f' ({share})' if share else ''}, with ablation={self.by}")

    def describe(self) -> dict[str, str]:
        heads = str(self._share) if self._varies else spelled(self._heads)
        return {"ablated_heads": heads, "ablation": self.by}

    def groups(self, requests: Sequence[Any]) -> Sequence[Hashable]:
        """The heads of each request and, for the mean, the texts of its pool."""
        self._means.cache_clear()  # it serves the seeds of one call
        tasks = [id(getattr(request, "setup", None)) for request in requests]
        draws = [getattr(getattr(request, "request", None), "draw", 0) for request in requests]
        samples = dict(zip(tasks, requests, strict=True))
        texts = {task: self._pool_texts(request) for task, request in samples.items()}
        scores = {task: self._scores(request) for task, request in samples.items()}

        @cache
        def group(task: int, draw: int) -> Hashable:
            if not (self._share and self._varies):
                return self._heads, texts[task]
            heads = heads_of_share(self._share, scores[task], draw)
            if setup := getattr(samples[task], "setup", None):
                setup.drawn[draw] = {"ablated_heads": spelled(heads)}
            return heads, texts[task]

        return list(map(group, tasks, draws))

    def applied(self, lm: Any, group: Any) -> AbstractContextManager[object]:
        from model_adapters.interventions.heads import ablated

        heads, texts = group
        return ablated(lm.model, heads, self._means(texts) if texts else None)

    def _pool_texts(self, request: Any) -> tuple[str, ...]:
        if self.by == "zero":
            return ()
        return tuple(_setup(request, "ablation=mean takes the mean", "ablation=zero").pool_texts())

    def _scores(self, request: Any) -> Scores:
        """What ranks the heads for a request's task. It is measured on the whole model."""
        from model_adapters.function_vectors import head_effects

        if not (self._share and self._share.by_effect):
            return self._induction
        setup = _setup(request, f"ablate={self._share} finds its heads", "named heads")
        prompts = prompts_for_ablation(setup)
        key = self._fingerprint, *(prompt.arguments for prompt in prompts.clean + prompts.permuted)
        if key not in _EFFECTS:
            with replaced(self._lm, "interventions", []):
                _EFFECTS[key] = prompts.mean_of(head_effects(self._lm, prompts, request)[1])
        return _EFFECTS[key]


def _setup(request: Any, need: str, instead: str) -> Any:
    if (setup := getattr(request, "setup", None)) is None:
        raise IclError(
            f"{need} on the pool of an icl_* task, and {request.task_name or 'this request'} has "
            f"none. Use {instead}."
        )
    return setup


_STATISTICS = {
    "score": Contrast("Score with gold labels", first=GOLD),
    "labels": Contrast("Gold minus random labels", first=GOLD, second=RANDOM),
}


class _Ablations(Changes):
    header = "Ablated"

    def arguments(self, name: str) -> dict[str, Any]:
        return {"ablate": name}

    def control_of(self, name: str) -> str | None:
        share = share_of(name)
        return share and str(share._replace(kind=_CONTROL_OF.get(share.kind, share.kind)))

    def note(self) -> str:
        controls = (value for name, value in self.values.items() if Ablation.is_drawn(name))
        is_fixed = any(run.result.predates_corrections for each in controls for run in each.runs)
        return "The control is one draw of heads, which the intervals take as fixed." * is_fixed

    def plot(self, y_label: str) -> Plot:
        """Draws each kind of head and its control. Named heads have no place among shares."""
        points, whole = defaultdict(list), self.rows[WHOLE]
        for name, row in self.rows.items():
            if share := share_of(name):
                points[share.kind].append(Point(float(share.percent), row.value, row.marks))
        start = Point(0, whole.value, whole.marks)
        lines = [Line(_LOOKS[kind], [start, *points[kind]]) for kind in _LOOKS if kind in points]
        return self.plot_of("Heads ablated (%)", y_label, lines, doubling=True)


@section("ablation", ablations=(*ABOUT, "ablation", "ablate", "statistic", *COLUMNS))
def ablation_section(runs: Runs) -> Section:
    lead = (
        "Which part of the model learns in context? A task needs some heads if ablating them costs "
        "more than ablating as many others, the control. Knockout keeps the query from attending "
        "to a part of the demonstrations. A task vector or a function vector is one hidden state "
        "that stands in for them. Differences are paired by seed and example, and have 95% "
        "intervals."
    )
    entries = [_entry(f"ablation_{n}", *study) for n, study in enumerate(_studies(runs), start=1)]
    shown = Section.of("ablations", "Mechanisms", lead, entries)
    if heads := reported_heads(runs):
        numbers = Fold("The numbers", [top_heads_table(*pair) for pair in heads.items()])
        fold = Fold("Induction scores", [heads_figure(heads), numbers], opened=True)
        shown = replace(shown, parts=[fold, *shown.parts], counts={"heat map": len(heads)})
    maps = [{"model": model, "induction": scores} for model, scores in heads.items()]
    return replace(shown, data={"heads": maps, **shown.data}).within("mechanisms")


def _order(ablate: str) -> tuple[object, ...]:
    """Sorts the shares by kind and size, each before its control, and then the named heads."""
    share = share_of(ablate)
    return (
        (0, share.by_effect, share.percent, share.is_control) if share else (1, natural_key(ablate))
    )


def _studies(runs: Runs) -> Iterator[tuple[Series, int, str, dict[str, Changes]]]:
    for whole, ablated in beside_wholes(runs, Ablation.arguments):
        for how in ("zero", "mean"):
            named = {
                s.settings["ablate"]: s
                for s in ablated
                if s.settings.get("ablation", "zero") == how
            }
            members = {WHOLE: whole} | {name: named[name] for name in sorted(named, key=_order)}
            for k, sweeps in sweeps_by_k(_Ablations, _STATISTICS, members):
                yield whole, k, how, sweeps


def _entry(name: str, whole: Series, k: int, how: str, sweeps: Mapping[str, Changes]) -> Entry:
    figure = Figure(name, "Scores by the share of heads ablated", ())
    entry = entry_of(figure, whole, k, f"{how} ablation", sweeps, ablation=how)
    return entry._replace(data={**entry.data, **{key: entry.data.get(key) for key in _STATISTICS}})
