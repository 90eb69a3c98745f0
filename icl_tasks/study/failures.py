"""Tells a task's failure from one that stops the study, and words both without secrets."""

import errno
import logging
import sys
import textwrap
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from icl_tasks.errors import IclError, brief
from icl_tasks.results.redaction import scrub


class StudyStoppedError(IclError):
    """A failure after which no other task or model can run."""


class Failure(NamedTuple):
    """Why one task, or one model, lacks results."""

    task: str
    reason: str


def listed(failures: Sequence[Failure]) -> str:
    """Gives each reason one indented line, after the tasks that share it."""
    tasks: dict[str, list[str]] = {}
    for failure in failures:
        tasks.setdefault(failure.reason, []).append(failure.task)
    lines = (f"{'; '.join(dict.fromkeys(names))}: {why}" for why, names in tasks.items())
    return textwrap.indent("\n".join(lines), "  ")


def explain(error: BaseException, arguments: Mapping[str, Any]) -> str:
    """Words an error without a traceback, and without the secrets of `arguments`."""
    return scrub(str(error) if isinstance(error, IclError) else brief(error), arguments)


def is_disk_full(error: BaseException | None) -> bool:
    """Whether a full disk or quota caused `error`, so that every later task would fail too."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error is not None and is_disk_full(error.__cause__ or error.__context__)


@contextmanager
def fit_for_logs(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Prints warnings, and raises each error as an `IclError`, without the arguments' secrets."""

    class Scrubbing(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return scrub(super().format(record), arguments)

    make_record = logging.getLogRecordFactory()

    def scrubbed_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        """Makes a record that is also fit for the handlers of the caller and of the harness."""
        record = make_record(*args, **kwargs)
        with suppress(TypeError, ValueError):  # a malformed call is for the handlers to report
            record.msg, record.args = scrub(record.getMessage(), arguments), ()
        return record

    logging.setLogRecordFactory(scrubbed_record)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Scrubbing("%(levelname)s: %(message)s"))
    handler.setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise IclError(
                f"{explain(error, arguments)}\nThe disk is full, so the study has stopped. "
                "Finished work is stored. Make room, and run the same command to resume."
            ) from None
        text = str(error) if isinstance(error, IclError) else traceback.format_exc(chain=False)
        raise IclError(scrub(text, arguments)) from None
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
        logging.setLogRecordFactory(make_record)
