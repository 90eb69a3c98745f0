"""Gets a model's replies to blocks of requests, and keeps them so that none is paid for twice."""

import io
import itertools
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from functools import cached_property
from typing import Any

from icl_tasks.errors import warn_once
from icl_tasks.harness.api_client import REPLIES_FILE, kept_replies
from icl_tasks.harness.back_end import adapt, prepare
from icl_tasks.harness.refusals import check_replies
from icl_tasks.harness.setup import Setup
from icl_tasks.protocol.replies import Reply, UnansweredError
from icl_tasks.protocol.scorers import Replies
from icl_tasks.protocol.tokens import Request
from icl_tasks.study.planning import Study

Wanted = Sequence[tuple[Setup, Mapping[str, list[Request]]]]
"""For each candidate, its task and its blocks of requests by their keys."""

_TASK = "The search"


class Asker:
    """Loads the model only once a block is not in its `file`."""

    def __init__(self, study: Study, has_api_request: bool) -> None:
        self._model, self._has_api_request = study.model, has_api_request
        self.file = study.folder / ".replies" / REPLIES_FILE

    @cached_property
    def lm(self) -> Any:
        adapt(lm := self._model.load(), self.file.parent)
        prepare(lm, self._has_api_request, self._model.chat.apply_chat_template)
        return lm

    def __call__(self, wanted: Wanted) -> Replies:
        blocks = {key: block for _, each in wanted for key, block in each.items()}
        with kept_replies(self.file) as kept:  # closed meanwhile, since an API opens it too
            stored = {key: kept[key] for key in blocks if key in kept}
        new: dict[str, Any] = {}
        try:
            new = self._send(wanted, stored)
        except UnansweredError as error:
            failed = 0
            for setup, each in wanted:
                try:
                    new |= self._send([(setup, each)], stored | new)
                except UnansweredError:
                    failed += 1
                    unanswered = _stored(Reply.of("", None))
                    new = {key: [unanswered] * len(each[key]) for key in each.keys() - stored} | new
            if failed == len(wanted) > 2:  # then it is no fault of theirs
                raise error from None
            if failed:
                warn_once("The model leaves many calls of some prompts unanswered. They score 0.")
        with kept_replies(self.file) as kept:
            kept.update(new)
        stored |= new
        replies = (_restored(reply) for key in blocks for reply in stored[key])
        return dict(zip(itertools.chain(*blocks.values()), replies, strict=True))

    def _send(self, wanted: Wanted, known: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the replies to the blocks that are not `known`, as they are stored."""
        missing = {
            key: setup.instances(block, {"options": setup.dataset.pool[0].options}, (_TASK, 0, 1))
            for setup, blocks in wanted
            for key, block in blocks.items()
            if key not in known
        }
        every = [*itertools.chain(*missing.values())]
        for kind in dict.fromkeys(instance.request_type for instance in every):
            answer, sent = getattr(self.lm, kind), [i for i in every if i.request_type == kind]
            with redirect_stderr(io.StringIO()):  # its progress bar
                for instance, reply in zip(sent, answer(sent), strict=True):
                    instance.resps.append(reply)
            check_replies(_TASK, sent)
        return {key: [_stored(each.resps[0]) for each in sent] for key, sent in missing.items()}


def _stored(reply: Any) -> Any:
    return {"text": reply, **vars(reply)} if isinstance(reply, Reply) else [*map(float, reply)]


def _restored(stored: Any) -> Any:
    if isinstance(stored, list):
        return stored[0], bool(stored[1])
    reply = Reply(stored["text"])
    vars(reply).update(stored)
    return reply
