"""`@icl_tasks.variant`, and the plugins that hold it."""

import importlib
import subprocess
import sys

import pytest

import icl_tasks
from helpers.plugins import DEMOS, IMPORTS, SHUFFLED, corrupted, forgotten_afterwards, notebook
from helpers.support import load_task
from icl_tasks.data.example import Example
from icl_tasks.harness.catalogue import catalogue
from icl_tasks.plugins import load_plugins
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


def test_a_name_that_would_make_anothers_task(monkeypatch):
    monkeypatch.setattr("icl_tasks.own_variants.suites", lambda: {"big_sst2": []})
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
