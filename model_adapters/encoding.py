"""Turns a request into the tokens that `hf` would score."""

from typing import Any

from lm_eval.api.instance import Instance

from icl_tasks.errors import IclError
from icl_tasks.harness.instance import DualInstance, IclInstance
from icl_tasks.harness.piecewise import piecewise


class RequestEncoder:
    """Tokenises the requests of one call of `lm`, an `HFLM`, whose tokenizer may change later."""

    def __init__(self, lm: Any) -> None:
        self._lm = lm
        self._window: int = lm.max_length
        self._encode = piecewise(lm.tokenizer, lm.tok_encode)

    def __call__(self, request: Instance) -> tuple[list[int], list[int]]:
        """The tokens of the context and of the continuation."""
        context, continuation = request.args
        if isinstance(request, DualInstance):
            return request.tokens
        before, scored = self._pair(context, continuation)
        if not before or not 0 < len(scored) <= self._window:
            raise IclError(
                f"Cannot score {continuation[:60]!r} ({len(scored)} tokens) after "
                f"{context[-60:]!r} ({len(before)} tokens). A continuation needs 1 to "
                f"{self._window} tokens, and a context must be empty or more than whitespace."
            )
        return before, scored

    def _pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        if not context:
            before = [self._lm.prefix_token_id]
            scored = self._lm.tok_encode(continuation, add_special_tokens=False)
            return before, scored[1:] if scored[:1] == before else scored
        if self._lm.backend != "causal":
            before, scored = self._lm._encode_pair(context, continuation)
            return before, scored
        before = self._encode(context.rstrip())
        return before, self._encode(context + continuation)[len(before) :]

    def check_agreement(self, request: Instance, before: int, scored: int) -> None:
        """Refuses a request whose task was told of another tokenizer or window than the model's."""
        if not isinstance(request, IclInstance):
            return
        if difference := self._difference(request, scored):
            raise IclError(
                f"{request.task_name} {difference}. Give the task the model's own tokenizer: "
                f"--metadata tokenizer={self._lm.tokenizer.name_or_path}."
            )
        if before + scored > self._window + 1:
            raise IclError(
                f"{request.task_name} made a prompt of {before + scored} tokens, and the model "
                f"would cut it to its window. Set --metadata icl_max_length={self._window}."
            )

    def _difference(self, request: IclInstance, scored: int) -> str | None:
        if isinstance(request, DualInstance) and not request.request.option:
            text, tokens = request.request.question.example.input, request.request.question.input
            if self._lm.tok_encode(text, add_special_tokens=False) != list(tokens):
                return f"found other tokens in {text[:60]!r} than the model does"
        if scored != request.continuation_tokens:
            return (
                f"counted {request.continuation_tokens} tokens in {request.args[1][:60]!r}, and "
                f"the model counts {scored}"
            )
        return None
