"""Changes to a model or a back end that last for one `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(target: object, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute on the instance, and afterwards leaves the instance as it was."""
    own = vars(target)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
