"""`@icl_tasks.variant`, and the plugins that hold it."""

import importlib
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import icl_tasks
from helpers.own_files import delimited, items, put
from helpers.plugins import DEMOS, IMPORTS, SHUFFLED, corrupted, forgotten_afterwards, notebook
from helpers.support import load_task
from icl_tasks.data.example import Example
from icl_tasks.harness.catalogue import catalogue
from icl_tasks.plugins import load_plugins, reload_plugins
from icl_tasks.protocol.method import Method, methods
from icl_tasks.protocol.variants import VARIANTS

TASK = "icl_shuffled_words_sample"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with forgotten_afterwards(tmp_path):
        yield


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Writes files, and names them in `ICL_PLUGINS`."""

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setenv("ICL_PLUGINS", ", ".join(f"{name}.py" for name in sources))

    return write


def install(folder, source):
    """Lays a package with an entry point out as pip does."""
    (info := folder / "theirs-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[icl_tasks.plugins]\nany = their_variants\n")
    (folder / "their_variants.py").write_text(source)
    icl_tasks.plugins._installed.cache_clear()
    return folder


def test_a_file_gives_tasks_whose_prompts_and_record_are_the_variants(plugin, run):
    plugin(mine=SHUFFLED)
    (output, own), (_, gold) = run(TASK), run("icl_gold_labels_sample")
    for (shuffled, _), (plain, _) in zip(own.pairs, gold.pairs, strict=True):
        assert shuffled != plain
        assert sorted(shuffled.split()) == sorted(plain.split())
    record = output["configs"][TASK]["metadata"]
    assert record["variant_summary"] == "The words of each input in random order"
    assert (record["variant_label"], record["variant_baseline"]) == ("Shuffled", "gold_labels")
    assert record["variant_sha256"] == VARIANTS["shuffled_words"].source_sha256


def test_a_file_may_import_its_neighbours_and_be_imported_too(plugin, tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text("")
    plugin(mine="import neighbour\n" + SHUFFLED)
    before = list(sys.path)
    load_plugins()
    assert sys.path == before
    row = VARIANTS["shuffled_words"]
    load_plugins()
    assert VARIANTS["shuffled_words"] is row
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("mine")
    assert VARIANTS["shuffled_words"].source_sha256 == row.source_sha256


def marking(name, imports="from helpers import MARK"):
    """A plugin whose variant appends `MARK` to each input."""
    work = "[replace(d, input=d.input + MARK) for d in demos]"
    return f"{IMPORTS}{imports}\nicl_tasks.variant({name!r})(lambda demos, draw: {work})\n"


def write(files):
    for name, source in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)


@pytest.mark.parametrize(
    ("helper", "imports"),
    [
        ("helpers.py", "from helpers import MARK"),  # the tests have a package of that name too
        ("shared/marks.py", "from shared.marks import MARK"),
        (
            "lib/marks.py",
            "import sys\nsys.path.insert(0, __file__[:-9] + 'lib')\nfrom marks import MARK",
        ),
    ],
)
def test_each_plugin_gets_the_modules_beside_it(monkeypatch, helper, imports):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "ab":
        write({f"{name}/plugin.py": marking(name, imports), f"{name}/{helper}": f"MARK={name!r}"})
    monkeypatch.setenv("ICL_PLUGINS", "a/plugin.py,b/plugin.py")
    ours = sys.modules["helpers"]
    load_plugins()
    assert [corrupted(name)[0].input[-1] for name in "ab"] == ["a", "b"]
    assert sys.modules["helpers"] is ours


def test_an_import_inside_the_function_finds_the_plugins_module_too(monkeypatch):
    for name in "ab":
        source = marking(name, "").replace("MARK", "__import__('marks').MARK")
        write({f"{name}/plugin.py": source, f"{name}/marks.py": f"MARK = {name!r}"})
    monkeypatch.setenv("ICL_PLUGINS", "a/plugin.py,b/plugin.py")
    load_plugins()
    assert [corrupted(name)[0].input[-1] for name in "aba"] == ["a", "b", "a"]


def test_a_file_beside_a_plugin_hides_no_library(plugin):
    write({"numpy.py": "1 / 0", "this.py": "1 / 0"})
    plugin(mine="import numpy, this\n" + SHUFFLED)
    assert TASK in catalogue()


@pytest.mark.parametrize("edited", ["mine.py", "helpers.py", "words/__init__.py", "mark.txt"])
def test_an_edit_between_two_calls_gives_the_new_prompts(monkeypatch, tiny, edited):
    imports = "import helpers, words\nMARK = '1' + helpers.A + words.B + open('mark.txt').read()"
    files = {"helpers.py": "A = '1'", "words/__init__.py": "B = '1'", "mark.txt": "1"}
    write(files := files | {"mine.py": marking("mine", imports)})
    monkeypatch.setenv("ICL_PLUGINS", "mine.py")

    def logged():
        scored = icl_tasks.evaluate(tiny, "icl_mine_sample", num_fewshot=1, limit=1, icl_seeds=1)
        return str(scored.raw["samples"]["icl_mine_sample"][0]["arguments"])

    assert "1111" in logged()
    row = VARIANTS["mine"]
    reload_plugins()
    assert VARIANTS["mine"] is row
    write({edited: files[edited].replace("1", "2")})
    assert "1111" not in logged()


def test_a_variant_that_an_edit_renames_is_gone(plugin):
    for name in ("first", "second"):
        plugin(mine=marking(name, "MARK = '!'"))
        reload_plugins()
    assert VARIANTS.keys() & {"first", "second"} == {"second"}


@pytest.mark.parametrize(
    ("variable", "edited"), [("mine", "mine.py"), ("mine", "marks.py"), ("", "mine.py")]
)
def test_an_edit_of_what_python_has_imported_is_refused(monkeypatch, tmp_path, variable, edited):
    write({"mine.py": marking("mine", "from marks import MARK"), "marks.py": "MARK = '!'"})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ICL_PLUGINS", variable)
    reload_plugins()
    importlib.import_module("mine")
    write({edited: "MARK = 'edited'"})
    with pytest.raises(icl_tasks.IclError, match=f"{edited} has been edited.*Restart Python"):
        icl_tasks.evaluate("unread", "icl_mine_sample")


def test_an_entry_point_is_found_but_not_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path, SHUFFLED))
    assert TASK not in catalogue()
    monkeypatch.syspath_prepend(install(tmp_path / "site-packages", SHUFFLED))
    assert TASK in catalogue()


def test_a_broken_package_stops_no_other_task(tmp_path, monkeypatch, caplog):
    from lm_eval.tasks import TaskManager

    monkeypatch.syspath_prepend(install(tmp_path / "site-packages", "1 / 0"))
    assert TaskManager(include_defaults=False).all_tasks == []
    assert "their_variants of the package theirs cannot be loaded" in caplog.text
    with pytest.raises(icl_tasks.IclError, match="ZeroDivisionError"):
        icl_tasks.evaluate("unread", TASK)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n1 / 0", r"ZeroDivisionError: division by zero \(line 2\)"),
        ("def f(:", "SyntaxError.*line 1"),
        ("import absent", "No module named 'absent'"),
        ("raise SystemExit(0)", "SystemExit"),
        (SHUFFLED * 2, "is defined twice"),
    ],
)
def test_a_plugin_that_fails_is_named_and_can_be_mended(plugin, source, message):
    plugin(mine=source)
    for _ in range(2):
        with pytest.raises(icl_tasks.IclError, match=f"mine.py.*{message}"):
            load_task("icl_gold_labels_sample")
    plugin(mine=SHUFFLED)
    assert TASK in catalogue()


@pytest.mark.parametrize("name", ["absent.py", "absent"])
def test_a_plugin_that_is_not_there(monkeypatch, name):
    monkeypatch.setenv("ICL_PLUGINS", name)
    with pytest.raises(icl_tasks.IclError, match=f"The plugin {name} in ICL_PLUGINS"):
        load_plugins()


def test_two_plugins_may_not_share_a_name(plugin):
    plugin(first=SHUFFLED, second=SHUFFLED)
    with pytest.raises(icl_tasks.IclError, match=r"second\.py has the name of one in .*first\.py"):
        load_plugins()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'random_labels'", "name of a built-in"),
        *((repr(n), "other tasks begin with") for n in ("curve_x", "dual_x", "task_vector", "all")),
        *((repr(name), "small letters") for name in ("My Variant", "a,b", "", 3)),
        ("'mine', baseline='gold_label'", "Did you mean gold_labels"),
        ("'mine', baseline='mine'", "no other variant"),
        ("'mine', kinds='free'", "Choose among classification"),
        ("'mine', kinds=[]", "Choose among classification"),
        ("'mine', version='2'", "whole number"),
        ("'mine', label=' '", "visible text"),
    ],
)
def test_a_bad_definition(plugin, arguments, message):
    plugin(mine=f"{IMPORTS}icl_tasks.variant({arguments})(lambda demos, draw: demos)")
    with pytest.raises(icl_tasks.IclError, match=f"mine.py .*{message}"):
        load_plugins()


def test_a_method_reserves_the_start_of_its_tasks_names():
    class Toy(Method):
        task_name = "icl_toy_{variant}_{dataset}"

    with patch.dict(methods(), toy=Toy()):
        for name in ("toy", "toy_words", "curve", "dual"):
            with pytest.raises(icl_tasks.IclError, match="other tasks begin with"):
                icl_tasks.variant(name)(lambda demos, draw: demos)
    for name in ("toy", "all_caps", "task_hint", "curved"):
        icl_tasks.variant(name)(lambda demos, draw: demos)
        assert f"icl_{name}_sample" in catalogue()


def test_a_name_that_would_make_anothers_task(monkeypatch):
    monkeypatch.setattr("icl_tasks.harness.catalogue.suites", lambda: {"big_sst2": []})
    with pytest.raises(icl_tasks.IclError, match=r"task \w+_gold_labels_big_sst2, which exists"):
        icl_tasks.variant("gold_labels_big")(lambda demos, draw: demos)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("None", "returned None"),
        ("[d.input for d in demos]", "returned 'one two"),
        ("[replace(d, input=d.input.split()) for d in demos]", r"input=\['one'"),
        ("[replace(d, answer=0) for d in demos]", "answer=0"),
        ("demos[1:]", "7 demonstrations for 8"),
        ("demos[99]", r"failed: IndexError.*\(line 7\)"),
        ("random.sample(demos, len(demos))", "global generator"),
        ("list(numpy.random.permutation(demos))", "global generator"),
        ("list(RNG.permutation(demos))", "called again with the same seed"),
        ("SEEN.update(demos) or demos", "changes a variable outside itself"),
    ],
)
def test_bad_work(plugin, body, message):
    start = f"{IMPORTS}import random, numpy\nRNG, SEEN = numpy.random.default_rng(0), set()\n"
    plugin(mine=f"{start}@icl_tasks.variant\ndef mine(demos, draw):\n return {body}")
    load_plugins()
    with pytest.raises(icl_tasks.IclError, match=f"'mine' of the plugin .*mine.py .*{message}"):
        corrupted("mine")


@pytest.mark.parametrize(
    ("start", "work"),
    [
        ("FIRST = {}", "FIRST.setdefault('input', demos[0].input)"),
        ("FIRST = None", "global FIRST; FIRST = FIRST or demos"),
        ("class C: seen = None\nc = C()", "c.seen = c.seen or demos"),
        ("def note(demos, seen=[]): seen += demos", "note(demos); assert demos[0].answer == 'yes'"),
        (
            "from sklearn.feature_extraction.text import CountVectorizer\nV = CountVectorizer()",
            "hasattr(V, 'vocabulary_') or V.fit(d.input for d in demos)",
        ),
    ],
)
def test_a_function_that_would_keep_the_probe_stays_refused(start, work):
    notebook(start, f"@icl_tasks.variant\ndef mine(demos, draw):\n {work}\n return demos")
    for ask in (lambda: VARIANTS["mine"].source_sha256, lambda: corrupted("mine")):
        with pytest.raises(icl_tasks.IclError, match="changes a variable outside itself"):
            ask()


@pytest.mark.parametrize(
    "answer",
    [
        "{'yes': 'no', 'no': 'yes'}[d.answer]",
        "next(a for a in iter(lambda: str(draw.rng.choice(d.options)), 0) if a == 'no')",
    ],
)
def test_a_function_may_need_the_users_labels(answer):
    work = f"[replace(d, answer={answer}) for d in demos]"
    notebook(f"icl_tasks.variant('mine', kinds='classification')(lambda demos, draw: {work})")
    assert VARIANTS["mine"].source_sha256 == VARIANTS["mine"].source_sha256
    assert [demo.answer for demo in corrupted("mine")] == ["no"] * len(DEMOS)


def identity(source):
    """The hash of a variant that gives each input to the `change` that `source` defines."""
    work = "[replace(d, input=change(d.input)) for d in demos]"
    notebook(source, f"icl_tasks.variant('mine')(lambda demos, draw: {work})")
    return VARIANTS["mine"].source_sha256


@pytest.mark.parametrize(
    "source",
    [
        "def change(text): return text * NUMBER",
        "import functools\n@functools.cache\ndef change(text): return text[NUMBER:]",
        "import functools\nchange = functools.singledispatch(repr)\n"
        "change.register(str, lambda text: text + 'NUMBER')",
        "from sklearn.linear_model import LinearRegression\n"
        "LINE = LinearRegression().fit([[0], [1]], [0, NUMBER])\n"
        "def change(text): return f'{text} {LINE.predict([[len(text)]])[0]:.0f}'",
        "def change(text):\n import json\n return getattr(json, 'dumps')([text], indent=NUMBER)",
    ],
)
def test_an_edit_gives_another_identity_and_a_rerun_the_same(source):
    first, again, edited = (identity(source.replace("NUMBER", number)) for number in "112")
    assert first == again != edited


def test_code_that_yields_the_same_has_one_identity_in_every_release():
    assert identity("change = str.upper") == identity("def change(text): return text.upper()")
    assert identity("change = str.upper")[:16] == "2b5bbde04602eac6"


def test_the_checks_leave_a_variants_draws_as_they_are():
    notebook(SHUFFLED)
    assert corrupted("shuffled_words") == corrupted("shuffled_words") != DEMOS
    (free,) = corrupted("shuffled_words", [Example("hot", (), "cold")])
    assert free == Example("hot", (), "cold")


def test_kinds_choose_the_datasets():
    notebook(SHUFFLED, "icl_tasks.variant('mine', kinds='multiple_choice')(shuffled_words)")
    assert {"icl_shuffled_words_antonym", "icl_mine_copa"} <= catalogue().keys()
    assert not {"icl_mine_antonym", "icl_mine_sst2"} & catalogue().keys()


def test_a_notebook_reuses_results_until_a_helper_or_the_version_changes(tiny, tmp_path):
    define = """
    @icl_tasks.variant("marked", version=VERSION)
    def marked(demos, draw):
        return [replace(d, input=d.input + mark()) for d in demos]
    """
    cell = notebook("VERSION = 1", define, "def mark(): return '!'")

    def files_after(*cells):
        for source in cells:
            cell(source)
        flags = {"datasets": "sample", "variants": "marked", "limit": 2, "num_fewshot": 2}
        icl_tasks.run(output_path="runs", model_args={"pretrained": tiny}, **flags)
        return len(list(tmp_path.rglob("*.icl.json")))

    assert (first := files_after()) == files_after(define)
    assert files_after("def mark(): return '?'") == 2 * first
    assert files_after("VERSION = 2", define) == 3 * first


@pytest.mark.parametrize(
    "change",
    [
        "d.input + ' NUMBER'",
        "d.input + {('neg', 'pos'): ' NUMBER'}[d.options]",  # it fails on the probe
    ],
)
def test_run_gives_the_numbers_of_the_plugin_as_it_now_is(plugin, tiny, tmp_path, change):
    flags = {"datasets": put(tmp_path, "rows.csv", delimited(items())), "variants": "mine"}

    def log_loss(number, folder):
        work = f"[replace(d, input={change.replace('NUMBER', number)}) for d in demos]"
        plugin(mine=f"{IMPORTS}icl_tasks.variant('mine')(lambda demos, draw: {work})")
        model = {"pretrained": tiny}
        results = icl_tasks.run(output_path=folder, model_args=model, num_fewshot=2, **flags)
        (value,) = results.scores.log_loss
        return value

    first, edited, restored = (log_loss(number, "runs") for number in "121")
    assert first == restored != edited == log_loss("2", "fresh")


def test_results_are_read_with_no_plugin_loaded(plugin, tiny):
    plugin(mine=SHUFFLED)
    flags = {"datasets": "sample", "variants": "gold_labels,shuffled_words", "limit": 4}
    icl_tasks.run(output_path="runs", model_args={"pretrained": tiny}, num_fewshot=2, **flags)
    plugin(mine="raise RuntimeError('loaded')")
    script = """
import icl_tasks, sys
from icl_tasks.cli.main import app
results = icl_tasks.load("runs")
assert "shuffled_words" in {*results.effects["first"]} & {*results.with_texts().variant}
app(["report", "runs"], standalone_mode=False)
assert not {"torch", "lm_eval"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
