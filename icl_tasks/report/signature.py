"""Each file of a report says that it is one, so that no list of files can be lost or go stale."""

CREATOR = "icl-eval report"


def signature(name: str) -> str:
    """Signs a file with its name, by which a later report tells it from a renamed copy."""
    return f"{CREATOR} [{name}]"
