"""Refuses labels, options and answers that the model's tokenizer cannot represent."""

from collections.abc import Sequence
from functools import cached_property

from icl_tasks.data.example import Dataset, Example
from icl_tasks.errors import IclError, some, warn_once
from icl_tasks.harness.tokenizer import HarnessTokenizer
from icl_tasks.protocol.tokens import Tokens

_STRAY_SHARE = 0.05  # of the examples; under T5's tokenizer, ARC-Challenge has 0.02


class VocabularyCheck:
    """Checks the queries of one dataset, as the variant has labelled them."""

    def __init__(self, dataset: Dataset, tokenizer: HarnessTokenizer) -> None:
        self._dataset, self._tokenizer = dataset, tokenizer
        self._passed: set[tuple[str, ...]] = set()

    def __call__(self, query: Example) -> None:
        if (texts := _scored(query)) in self._passed:
            return
        if unknown := self._unknown(texts):
            if self._dataset.classification:
                raise self._refusal(f"has only its unknown token for the labels {some(unknown)}")
            self._check_stray(unknown)
        first_with: dict[Tokens, str] = {}
        for text in texts:
            if (first := first_with.setdefault(self._tokens(text), text)) != text:
                raise self._refusal(f"gives the same tokens for {first!r} and {text!r}")
        self._passed.add(texts)

    def _check_stray(self, unknown: Sequence[str]) -> None:
        """Lets a rare unknown character pass, such as the ^ of one formula."""
        count, total = self._with_unknown, len(self._dataset.evaluation)
        where = f"the options or answers of {count} of the {total} evaluation examples"
        if count > max(1, _STRAY_SHARE * total):
            raise self._refusal(f"has its unknown token in {where}, as in {some(unknown)}")
        warn_once(f"{self._dataset.name}: this model's tokenizer has its unknown token in {where}.")

    @cached_property
    def _with_unknown(self) -> int:
        return sum(bool(self._unknown(_scored(query))) for query in self._dataset.evaluation)

    def _unknown(self, texts: Sequence[str]) -> list[str]:
        return [text for text in texts if self._tokenizer.unknown in self._tokens(text)]

    def _tokens(self, text: str) -> Tokens:
        return self._tokenizer.encode(f" {text}", special=False)

    def _refusal(self, fault: str) -> IclError:
        return IclError(
            f"{self._dataset.name} cannot be scored on this model: its tokenizer {fault}. Reword "
            "them, or choose a model whose vocabulary has them."
        )


def _scored(query: Example) -> tuple[str, ...]:
    return query.options or (query.answer,)
