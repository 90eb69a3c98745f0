"""Turns a request into the tokens that `hf` would score."""

from collections.abc import Sequence
from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.method import DualRequest
from icl_tasks.harness.instance import IclInstance
from icl_tasks.harness.piecewise import Piecewise
from icl_tasks.harness.tokenizer import HarnessTokenizer
from icl_tasks.protocol.tokens import Request
from model_adapters.engine.sequences import Prefixed


class RequestEncoder:
    """Tokenises for one call of `lm`, an `HFLM`, whose tokenizer may change between calls."""

    def __init__(self, lm: Any) -> None:
        self._lm = lm
        self._window: int = lm.max_length
        self._encode = Piecewise(lm.tokenizer, lm.tok_encode)
        # By identity, since equal prefixes may have other tokenizers.
        self._trusted: dict[int, bool] = {}

    def __call__(self, instances: Sequence[Instance]) -> tuple[Sequence[int], int]:
        """The tokens of equal requests, and how many of the last are the continuation's."""
        tokens, scored = self._tokens(instances[0])
        for instance in instances:
            if isinstance(instance, IclInstance):
                self._check_agreement(instance, len(tokens), scored)
        return tokens, scored

    def _tokens(self, instance: Instance) -> tuple[Sequence[int], int]:
        if isinstance(instance, IclInstance):
            request = instance.request
            if isinstance(request, DualRequest) or self._has_our_tokens(request):
                return Prefixed(request.prefix.tokens, request.tail), request.continuation_tokens
        context, continuation = instance.args
        before, scored = self._pair(context, continuation)
        if not before or not 0 < len(scored) <= self._window:
            raise IclError(
                f"Cannot score {continuation[:60]!r} ({len(scored)} tokens) after "
                f"{context[-60:]!r} ({len(before)} tokens). A continuation needs 1 to "
                f"{self._window} tokens, and a context must be empty or more than whitespace."
            )
        return (*before, *scored), len(scored)

    def _has_our_tokens(self, request: Request) -> bool:
        """Whether the tokens that a task found for its request are those that we would find.

        They are if the tokenizers have the same rules, and we find the same for the first request
        after each prefix, which shows that we open a text alike.
        """
        prefix = request.prefix
        if (trusted := self._trusted.get(id(prefix))) is None:
            used = prefix.tokenizer
            trusted = isinstance(used, HarnessTokenizer) and used.encodes_as(self._lm.tokenizer)
            if trusted:
                before, scored = self._pair(request.context, request.continuation)
                trusted = (*before, *scored) == prefix.tokens + request.tail
            self._trusted[id(prefix)] = trusted
        return trusted

    def _pair(self, context: str, continuation: str) -> tuple[Sequence[int], Sequence[int]]:
        if not context:
            before: Sequence[int] = [self._lm.prefix_token_id]
            scored = self._lm.tok_encode(continuation, add_special_tokens=False)
            return before, scored[1:] if scored[:1] == before else scored
        if self._lm.backend != "causal":
            before, scored = self._lm._encode_pair(context, continuation)
            return before, scored
        before = self._encode(context.rstrip())
        return before, self._encode(context + continuation)[len(before) :]

    def _check_agreement(self, request: IclInstance, length: int, scored: int) -> None:
        """Refuses a request whose task was told of another tokenizer or window than the model's."""
        if difference := self._difference(request, scored):
            raise IclError(
                f"{request.task_name} {difference}. Give the task the model's own tokenizer: "
                f"--metadata tokenizer={self._lm.tokenizer.name_or_path}."
            )
        if length > self._window + 1:
            raise IclError(
                f"{request.task_name} made a prompt of {length} tokens, and the model "
                f"would cut it to its window. Set --metadata icl_max_length={self._window}."
            )

    def _difference(self, request: IclInstance, scored: int) -> str | None:
        if isinstance(request.request, DualRequest) and not request.request.option:
            text, tokens = request.request.question.example.input, request.request.question.input
            if self._lm.tok_encode(text, add_special_tokens=False) != list(tokens):
                return f"found other tokens in {text[:60]!r} than the model does"
        if scored != request.continuation_tokens:
            return (
                f"counted {request.continuation_tokens} tokens in {request.args[1][:60]!r}, and "
                f"the model counts {scored}"
            )
        return None
