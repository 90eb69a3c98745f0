"""Attention knockout: which part of the demonstrations the query reads, and at what depth.

The prompt stays as it is. In the chosen layers, some tokens cannot attend to some others.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from icl_tasks.analysis.contrasts import GOLD, RANDOM, Contrast
from icl_tasks.analysis.estimator import COLUMNS
from icl_tasks.analysis.series import ABOUT, Series
from icl_tasks.analysis.table import Runs
from icl_tasks.errors import IclError
from icl_tasks.experiments.against_whole import WHOLE, Changes, beside_wholes, entry_of, sweeps_by_k
from icl_tasks.protocol.demo_spans import DemoSpans
from icl_tasks.protocol.intervention import Intervention, Masker
from icl_tasks.report.document import Section, section
from icl_tasks.report.figure import Figure, Line, Look, Plot, Point

KINDS = {
    "labels": Look("Labels knocked out", "#d55e00"),
    "control": Look("Control for labels", "#0072b2"),
    "inputs": Look("Inputs knocked out", "#009e73"),
    "isolation": Look("Labels isolated", "#882255"),
}
_ALL = "all"
_LAYERS = re.compile(r"([0-9]{1,6})(?:%?-([0-9]{1,6})(%?))?")
_STREAM = 3  # beside a seed, it gives numbers that are unrelated to those of the demonstrations


class Layers(NamedTuple):
    """The layers from `first` to `last`, or with `in_percent` that stretch of the model's depth."""

    in_percent: bool
    first: int
    last: int

    @classmethod
    def parse(cls, value: object) -> list["Layers"]:
        """Reads `0-5`, `3`, `0-33%` or `all`, and several of them joined by `+`."""
        text = str(value).lower().replace(" ", "")
        parsed = set()
        for part in ["0-100%"] if text == _ALL else text.split("+"):
            match = _LAYERS.fullmatch(part)
            layers = match and cls(bool(match[3]), int(match[1]), int(match[2] or match[1]))
            if not layers or not layers._is_valid or ("%" in part) != layers.in_percent:
                raise IclError(
                    f"Cannot read knockout_layers={value}. Write layers as 0-5, 3 or 0-2+8, "
                    "counted from 0, or a stretch of the model's depth as 0-33%."
                )
            parsed.add(layers)
        return sorted(parsed)

    @property
    def _is_valid(self) -> bool:
        return self.first < self.last <= 100 if self.in_percent else self.first <= self.last

    def __str__(self) -> str:
        if self.in_percent:
            return _ALL if (self.first, self.last) == (0, 100) else f"{self.first}-{self.last}%"
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"

    def among(self, attending: Sequence[int], count: int) -> Sequence[int]:
        """Those of the `attending` layers that it stands for, in a model with `count` in all."""
        if self.in_percent:  # stretches that meet share no layer, unless one would be empty
            start, stop = ((end * len(attending) + 50) // 100 for end in (self.first, self.last))
            return attending[min(start, len(attending) - 1) : max(stop, start + 1)]
        if self.last >= count:
            raise IclError(
                f"knockout_layers={self} names the layer {self.last}, and this model's layers are "
                f"0 to {count - 1}. Name some of those."
            )
        if not (layers := [layer for layer in attending if self.first <= layer <= self.last]):
            raise IclError(
                f"knockout_layers={self} names no layer with attention. In this model those are "
                f"{', '.join(map(str, attending))}."
            )
        return layers


class Knockout(Intervention):
    """Blocks attention to or from a part of the demonstrations, in `knockout_layers`."""

    arguments: ClassVar = {"knockout": None, "knockout_layers": _ALL}
    why_no_cache = (
        "With knockout= a score depends on which tokens are labels and on the seed, and "
        "--use_cache would give it to any request with the same text. Leave out --use_cache; "
        "icl-eval run resumes without."
    )

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if (kind := self.values["knockout"]) is None:
            raise IclError("knockout_layers needs knockout=, such as knockout=labels.")
        self._kind: str = kind

    @classmethod
    def normalised(cls, name: str, value: Any) -> Any:
        if name == "knockout_layers":
            spellings = list(map(str, Layers.parse(value)))
            return _ALL if _ALL in spellings else "+".join(spellings)
        if str(value).lower() not in KINDS:
            raise IclError(f"knockout must be one of {', '.join(KINDS)}, not {value!r}.")
        return str(value).lower()

    @classmethod
    def is_drawn(cls, value: Any) -> bool:
        return bool(value == "control")

    def prepare(self, lm: Any) -> None:
        from model_adapters.parts import find_attention, find_blocks

        if not lm.tokenizer.is_fast:
            raise IclError(
                "knockout= needs a fast tokenizer, which tells each token's characters. Leave out "
                "use_fast_tokenizer=False, or choose another model."
            )
        attentions, count = find_attention(lm.model), len(find_blocks(lm.model))
        asked = Layers.parse(self.values["knockout_layers"] or _ALL)
        layers = sorted({layer for each in asked for layer in each.among([*attentions], count)})
        self._layers = "+".join(map(str, layers))
        self._modules = frozenset(attentions[layer].module for layer in layers)
        self._tokenizer = lm.tokenizer
        lm.say(f"knocks out {self._kind} in the layers {self._layers}")

    def describe(self) -> dict[str, str]:
        return {"knockout": self._kind, "knocked_out_layers": self._layers}

    def groups(self, requests: Sequence[Any]) -> Sequence[None]:
        """Starts a call of the back end, and refuses a task before any other has run."""
        self._masker = cache(lambda spans, draw: partial(self._mask, spans, draw, []))
        for request in requests:
            self.masker(request)
        return [None] * len(requests)

    def masker(self, request: Any) -> Masker | None:
        ours, name = getattr(request, "request", None), request.task_name or "this request"
        unknown = f"knockout= cannot tell the demonstrations' inputs and labels in {name}"
        if not (ours and ours.demos):
            raise IclError(
                f"{unknown}. Leave it out, or run an icl_* task other than icl_dual_*. A task of "
                "the harness becomes one with icl_data=harness:TASK."
            )
        if not (spans := ours.demos.spans_in(ours.context + ours.continuation)):
            raise IclError(
                f"{unknown}, since its template cuts or escapes them, or opens each query's prompt "
                "differently. Use another template."
            )
        if not (spans.inputs or spans.labels):
            return None
        masker: Masker = self._masker(spans, ours.draw if self.is_drawn(self._kind) else 0)
        return masker

    def _mask(
        self, spans: DemoSpans, draw: int, latest: list[Any], text: str, tokens: Sequence[int]
    ) -> Any:
        """Tokenises a prompt for its offsets, unless the latest one began with the same tokens."""
        from model_adapters.engine.sequences import Blocked, Mask

        if not latest or tuple(tokens[: len(latest[0])]) != latest[0]:
            starts, ends = self._offsets(text, tokens, spans.query)
            query = int(np.argmax(np.append(ends > spans.query, True)))
            blocked = self._blocked(spans, draw, starts[:query], ends[:query])
            mask = Mask(self._modules, [Blocked(*pair) for pair in blocked if pair[1]])
            # A token that starts in the separator may belong to one query, and not to the next.
            head = tuple(tokens[: query + (ends[query - 1] != spans.query)])
            latest[:] = head, mask
        return latest[1]

    def _offsets(self, text: str, tokens: Sequence[int], query: int) -> tuple[Any, Any]:
        """Where each token starts and ends in the text. One that was added, as BOS is, is empty."""
        read = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        shown = tuple(read.input_ids[: sum(end <= query for _, end in read.offset_mapping)])
        for added in range(len(tokens) - len(shown) + 1):
            if tuple(tokens[added : added + len(shown)]) == shown:
                starts, ends = np.array([(0, 0)] * added + read.offset_mapping).T
                return starts, ends
        raise IclError(
            f"knockout= cannot find the demonstrations among the tokens of {text[-60:]!r}, since "
            "the back end has cut that prompt. Lower icl_max_length."
        )

    def _blocked(
        self, spans: DemoSpans, draw: int, starts: Any, ends: Any
    ) -> list[tuple[range, Sequence[int]]]:
        """Which positions may not see which, given the offsets of the tokens before the query."""

        def tokens_of(*parts: range) -> list[int]:
            """Heads rest their attention on the first token, so that is never blocked."""
            overlaps = np.zeros(len(starts), bool)
            for part in parts:
                overlaps |= (starts < part.stop) & (ends > part.start)
            return list((1 + np.flatnonzero(overlaps[1:])).tolist())

        if self._kind == "isolation":
            labels = filter(None, map(tokens_of, spans.labels))
            return [(range(label[0], label[-1] + 1), range(1, label[0])) for label in labels]
        keys = tokens_of(*(spans.inputs if self._kind == "inputs" else spans.labels))
        if self._kind == "control":
            first = min(part.start for part in spans.inputs + spans.labels)
            others = np.setdiff1d(tokens_of(range(first, spans.query)), keys)
            if len(others) < len(keys):
                raise IclError(
                    f"knockout=control blocks as many other tokens as the labels have, and these "
                    f"demonstrations have {len(keys)} tokens of labels and {len(others)} others. "
                    "Compare with knockout=inputs instead."
                )
            keys = np.random.RandomState([draw, _STREAM]).permutation(others)[: len(keys)].tolist()
        return [(range(len(starts), sys.maxsize), keys)]


_STATISTICS = {
    "gold": Contrast("Score with gold labels", first=GOLD),
    "random": Contrast("Score with random labels", first=RANDOM),
    "labels": Contrast("Gold minus random labels", first=GOLD, second=RANDOM),
}


class _Knockouts(Changes):
    """A knockout's name is its kind and its layers, as in `labels, 0-5`."""

    header = "Knockout, layers"

    def arguments(self, name: str) -> dict[str, Any]:
        kind, _, layers = name.partition(", ")
        return {"knockout": kind, "knockout_layers": layers or None}

    def control_of(self, name: str) -> str | None:
        return name.replace("labels", "control") if name.startswith("labels") else None

    def note(self) -> str:
        has_control = any(row.minus_control for row in self.rows.values())
        return "The control blocks as many tokens as the labels have." * has_control

    def plot(self, y_label: str) -> Plot:
        """Gives each choice of layers a place on the axis, after that of the whole model."""
        named = {name: name.partition(", ")[::2] for name in self.rows}
        places = list(dict.fromkeys(layers for _, layers in named.values()))
        points = defaultdict(list)
        for name, (kind, layers) in named.items():
            kinds = [other for other, of in named.values() if of == layers]
            shift = 0.16 * (kinds.index(kind) - (len(kinds) - 1) / 2)  # or intervals would overlap
            row = self.rows[name]
            points[kind].append(Point(places.index(layers) + shift, row.value, row.marks))
        looks = {WHOLE: Look("Whole model", "#222222"), **KINDS}
        lines = [Line(look, points[kind]) for kind, look in looks.items() if kind in points]
        categories = [layers or WHOLE for layers in places]
        return self.plot_of("Layers", y_label, lines, style="dots", categories=categories)


@section("knockout", knockouts=(*ABOUT, *Knockout.arguments, "statistic", *COLUMNS))
def knockout_section(runs: Runs) -> Section:
    entries = [
        entry_of(Figure(f"knockout_{n}", "Scores by the layers knocked out", ()), *study)
        for n, study in enumerate(_studies(runs), start=1)
    ]
    return Section.of("knockouts", "", "", entries).within("mechanisms")


def _studies(runs: Runs) -> Iterator[tuple[Series, int, str, dict[str, Changes]]]:
    for whole, changed in beside_wholes(runs, Knockout.arguments):
        pairs = {
            (s.settings["knockout"], s.settings.get("knockout_layers", _ALL)): s for s in changed
        }
        order = sorted(
            pairs, key=lambda p: (p[1] == _ALL, Layers.parse(p[1]), [*KINDS].index(p[0]))
        )
        members = {WHOLE: whole} | {", ".join(pair): pairs[pair] for pair in order}
        for k, sweeps in sweeps_by_k(_Knockouts, _STATISTICS, members):
            yield whole, k, "knockout", sweeps
