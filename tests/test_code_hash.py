"""The hash of a user's function changes with what it does, and with nothing else."""

import os
import subprocess
import sys

import pytest

from helpers.plugins import notebook
from icl_tasks.code_hash import code_sha256

# Each defines `f`, and has an @ where a 1 or a 2 changes what it does.
CHANGES = {
    "body": "def f(x): return x + @",
    "inner function": "def f(x): return [y * @ for y in x]",
    "default": "def f(x, n=@): return n",
    "keyword default": "def f(x, *, n=@): return n",
    "constant": "N = @\ndef f(x): return N",
    "constant in a comprehension": "N = @\ndef f(x): return [N for _ in x]",
    "nested data": "N = {'a': [{'b', 'c@'}]}\ndef f(x): return N",
    "later helper": "def f(x): return g(x)\ndef g(x): return h(x)\ndef h(x): return g(x) + @",
    "closure": "def make(n): return lambda x: n\nf = make(@)",
    "partial": "import functools\nf = functools.partial(lambda x, n: n, n=@)",
    "cached": "import functools\n@@functools.cache\ndef g(): return @\ndef f(x): return g()",
    "class": "class C:\n def g(self): return @\ndef f(x): return C().g()",
    "property": "class C:\n g = property(lambda self: @)\ndef f(x): return C().g",
    "static method": "class C:\n g = staticmethod(lambda: @)\ndef f(x): return C.g()",
    "base class": "class B: n = @\nclass C(B): pass\ndef f(x): return C.n",
    "object": "class C: pass\nc = C()\nc.n = @\ndef f(x): return c.n",
    "slots": "class C: __slots__ = ['n']\nc = C()\nc.n = @\ndef f(x): return c.n",
    "dataclass": "import dataclasses as d\n@@d.dataclass\nclass C: n: int = @\nf = lambda x: C().n",
    "enum": "import enum\nclass E(enum.Enum): A = @\ndef f(x): return E.A.value",
    "namespace": "import argparse\nc = argparse.Namespace(n=@, g=lambda: 0)\nf = lambda x: c.n",
    "pattern": "import re\nP = re.compile('a' * 300 + '@')\ndef f(x): return P.sub('', x)",
    "bound method": "get = {'a': @}.get\ndef f(x): return get(x)",
    "array": "import numpy\nA = numpy.zeros(5000)\nA[2500] = @\ndef f(x): return A",
    "table": "import pandas\nT = pandas.DataFrame([0] * 99 + [@] + [0] * 99)\nf = lambda x: T",
    "repeated index": "import pandas\nT = pandas.Series([@, 5], [0, 0])\nf = lambda x: T",
    "template": "import string\nT = string.Template('$x @')\nf = lambda x: T.substitute(x=x)",
    "Jinja template": "import jinja2\nT = jinja2.Template('{{ x }} @')\nf = lambda x: T.render()",
    "library object": "import textwrap\nW = textwrap.TextWrapper(@)\nf = lambda x: W.fill(x)",
    "vectorized": "import numpy\ng = numpy.vectorize(lambda x: @)\nf = lambda x: g(x)",
    "default factory": "import collections as c\nD = c.defaultdict(lambda: @)\nf = lambda x: D",
    "attribute of a function": "def f(x): return f.n\nf.n = @",
    "one of two lambdas": "G = [0, lambda: 1, lambda: 2]\ng = G[@]\nf = lambda x: (G, g())",
    "pydantic": "import pydantic\nclass C(pydantic.BaseModel): n: int = @\nf = lambda x: C().n",
    "folder": "import pathlib\nP = pathlib.Path('/absent/@')\ndef f(x): return P",
    "own kind of dict": "class C(dict): g = lambda self: @\nc = C()\ndef f(x): return c.g()",
    "library function": "import math\ng = [0, math.sin, math.cos][@]\ndef f(x): return g(x)",
}


def sha256(source):
    scope = notebook(source)("")
    return code_sha256(scope["f"], scope)


@pytest.mark.parametrize("source", CHANGES.values(), ids=CHANGES)
def test_a_change_is_seen_and_a_rerun_is_none(source):
    first, again, changed = (
        sha256(source.replace("@@", "§").replace("@", n).replace("§", "@")) for n in "112"
    )
    assert first == again != changed


def test_comments_docstrings_and_unused_names_do_not_count():
    plain = sha256("def f(x):\n return x.split()")
    assert plain == sha256("split = 3\n\ndef f(x):\n 'Splits.'\n # words\n\n return x.split()")


def test_a_file_that_a_path_names_counts_by_its_content(tmp_path):
    def of(name, content):
        (path := tmp_path / name).write_text(content)
        return sha256(f"import pathlib\nP = pathlib.Path({str(path)!r})\nf = lambda x: P.open()")

    assert of("a", "words") == of("b", "words") != of("a", "others")


def test_it_is_the_same_in_another_process_and_folder_and_follows_own_modules(tmp_path):
    script = (
        "import helper, pathlib\nfrom icl_tasks.code_hash import code_sha256\n"
        "HERE, THING, STOP = pathlib.Path(__file__).parent, object(), set(enumerate('abcd'))\n"
        "def f(x): return HERE, THING, STOP, helper.g(x), x in {'i', 'j', 'k', 'l'}\n"
        "print(code_sha256(f, globals()))"
    )

    def printed(place, number):
        (folder := tmp_path / place).mkdir()
        (folder / "helper.py").write_text(f"def g(x): return {number}")
        (folder / "script.py").write_text(script)
        environment = os.environ | {"PYTHONHASHSEED": place}
        return subprocess.check_output([sys.executable, folder / "script.py"], env=environment)

    assert printed("1", 7) == printed("2", 7) != printed("3", 8)
