"""What the benchmarks mean by memory."""

import resource
import sys


def peak_bytes() -> int:
    """The largest resident size that this process has had."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
