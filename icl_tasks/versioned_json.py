"""Reads the JSON files that carry the version of their format."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from icl_tasks.errors import IclError, brief

_Parsed = TypeVar("_Parsed")


def read_versioned(path: Path, version: int, parse: Callable[[Any], _Parsed], fix: str) -> _Parsed:
    """Parses a file of any version up to `version`. `fix` says what to do about a damaged one."""
    try:
        content = dict(json.loads(path.read_bytes()))
        if content.get("version") in range(1, version + 1):
            return parse(content)
    except IclError:
        raise
    except ValidationError as error:
        raise IclError(f"{path} is damaged ({list_faults(error)}). {fix}") from None
    except (OSError, TypeError, ValueError) as error:
        raise IclError(f"{path} is damaged or unreadable ({brief(error)}). {fix}") from None
    raise IclError(
        f"{path} has the format version {content.get('version')!r}, and this release reads "
        f"{version}. Upgrade icl-tasks to the release that wrote it."
    )


def list_faults(error: ValidationError) -> str:
    """What pydantic found wrong, in one line, with one fault for each key."""
    faults = {e["loc"][:1]: e["msg"].removeprefix("Value error, ") for e in error.errors()}
    return "; ".join(": ".join([*map(str, key), fault]) for key, fault in faults.items())
