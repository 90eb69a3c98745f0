"""Defines variants as a user's notebook or file does, and forgets them after the test."""

import sys
from contextlib import contextmanager
from textwrap import dedent
from unittest.mock import patch

from numpy.random import RandomState

from icl_tasks import plugins
from icl_tasks.data.example import Example
from icl_tasks.protocol.variants import VARIANTS, Draw

IMPORTS = "from dataclasses import replace\nimport icl_tasks\n"
SHUFFLED = (
    IMPORTS
    + '''
@icl_tasks.variant("shuffled_words", baseline="gold_labels", label="Shuffled")
def shuffled_words(demos, draw):
    """The words of each input in random order."""
    return [replace(d, input=" ".join(draw.rng.permutation(d.input.split()))) for d in demos]
'''
)
DEMOS = [Example(f"one two three four {n}", ("no", "yes"), "yes") for n in range(8)]


@contextmanager
def forgotten_afterwards(folder):
    """Restores the variants, and unloads the modules that came from `folder`."""
    with patch.dict(VARIANTS), patch.multiple(plugins, _loaded={}, _imported={}):
        yield
    plugins._installed.cache_clear()
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def notebook(*cells):
    """Runs cells that have no file, and returns a function that runs another."""
    scope = {"__name__": "__main__"}

    def run(cell):
        exec(compile(dedent(cell), "<cell>", "exec"), scope)
        return scope

    for cell in (IMPORTS, *cells):
        run(cell)
    return run


def corrupted(name, demos=DEMOS):
    return VARIANTS[name].corrupt(list(demos), Draw(RandomState(13), (0.5, 0.5)))
