"""What the last command asked for is current, and a result names no path of the machine."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import icl_tasks
from helpers.plugins import IMPORTS, forgotten_afterwards
from helpers.support import StandIn, write_csv
from icl_tasks.cli.main import app
from icl_tasks.results.reading import read_results
from icl_tasks.study.model import ModelSpec

ROWS = [(f"note {n} on {'ab'[n % 2]}", "ab"[n % 2]) for n in range(80)]


@pytest.fixture
def study(tiny, tmp_path, monkeypatch):
    """Runs one task, and returns the number of requests that the model got."""
    monkeypatch.chdir(tmp_path)

    def study(data="sample", settings=None, rule=None, model=tiny, **flags):
        lm = StandIn(tiny, rule)
        monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
        flags = {"variants": "gold_labels", "limit": 12, "output_path": tmp_path / "runs"} | flags
        metadata, model_args = {"icl_seeds": [1, 2], **(settings or {})}, {"pretrained": str(model)}
        icl_tasks.run(
            datasets=data, num_fewshot=2, metadata=metadata, model_args=model_args, **flags
        )
        return len(lm.seen)

    with forgotten_afterwards(tmp_path):
        yield study


def table(path, last="end"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_csv(Path(path), [("text", "label"), *ROWS, (last, "a")])


def superseded():
    return [result.superseded for result in read_results(["runs"])]


def files():
    return {path: path.read_bytes() for path in Path("runs").glob("*/*.json")}


def test_an_edited_file_supersedes_its_earlier_versions_until_it_is_restored(study, tmp_path):
    study(table("tickets.csv")), study(table("./tickets.csv", "end."))
    study(table(tmp_path / "tickets.csv", "end.."))
    assert superseded() == [True, True, False]
    study("tickets.csv", variants="random_labels")
    assert set(icl_tasks.load("runs").effects_by_dataset.dataset) == {"tickets"}
    next(Path("runs").glob("*/icl_random*")).unlink()
    assert study(table("tickets.csv")) == 0
    assert superseded() == [False, True, True]
    before = files()
    study("tickets.csv")
    assert files() == before


def test_files_of_one_name_in_two_folders_stay_two_datasets(study, monkeypatch, tmp_path):
    for year in ("2024", "2025"):
        monkeypatch.chdir(Path(table(tmp_path / year / "export.csv", year)).parent)
        study("export.csv")
    monkeypatch.chdir(tmp_path)
    assert superseded() == [False, False]


def test_a_file_that_moves_and_is_then_edited_is_one_dataset(study):
    study(table("draft.csv")), study(table("data/tickets.csv"))
    study(table("data/tickets.csv", "end."))
    assert superseded() == [True, False]


def test_a_file_that_is_edited_and_then_renamed_is_one_dataset_for_every_model(study, tiny):
    study(table("draft.csv"), model=shutil.copytree(tiny, "other"), name="a")
    study("draft.csv", name="b"), study(table("draft.csv", "end."), name="b")
    assert study(table("tickets.csv", "end."), name="b") == 0
    assert superseded() == [True, True, False]


def test_a_copy_of_an_earlier_version_takes_no_later_one_with_it(study):
    study(table("tickets.csv")), study(table("tickets.csv", "end.")), study(table("old.csv"))
    assert superseded() == [False, False]


def test_a_file_is_still_known_after_its_results_have_moved(study):
    study(table("tickets.csv"))
    shutil.move("runs", "archive/2025/runs")
    study(table("tickets.csv", "end."), output_path="archive/2025/runs")
    assert [result.superseded for result in read_results(["archive"])] == [True, False]


def test_the_predictions_on_an_earlier_version_say_so(study, caplog):
    study(table("tickets.csv"))
    study(write_csv(Path("tickets.csv"), [("text", "label"), *ROWS[:50]]))
    assert len(icl_tasks.load("runs").only(dataset="tickets").with_texts())
    assert "superseded" not in caplog.text
    assert len(icl_tasks.load("runs").predictions)
    assert "superseded" in caplog.text
    with pytest.raises(icl_tasks.IclError, match="leave out its earlier versions"):
        icl_tasks.load("runs").with_texts()


def test_a_curve_is_said_to_grow_by_repeats(study, capsys):
    study(methods="curve", limit=2), study(methods="curve", limit=4)
    assert "grows to 4 repeats. To compute: repeats 3 to 4." in capsys.readouterr().out


def test_bad_good_bad_under_one_name_fails_the_check(study, tiny):
    def run(quality):
        right = {"good": 1, "bad": -1}[quality]
        rule = lambda pair, _: -2 + right * (pair[0].strip()[-1] == pair[1].strip())  # noqa: E731
        shutil.copytree(tiny, quality, dirs_exist_ok=True)
        study(table("tickets.csv"), rule=rule, model=quality, name="mine")
        return CliRunner().invoke(app, ["check", "runs", "--baseline", "runs"]).stdout

    run("bad")
    assert "passed" in run("good")
    assert "**dropped**" in run("bad")
    assert "passed" in run("good")


def test_a_series_of_checkpoints_is_not_rewritten_by_its_own_command(study, tiny):
    for step in (1, 2):
        shutil.copytree(tiny, f"out/checkpoint-{step}")
    study(model="out/checkpoint-*", name="mine")
    before = files()
    study(model="out/checkpoint-*", name="mine")
    assert (len(before), files()) == (2, before)


def test_a_tokenizer_that_is_put_back_makes_its_result_current_again(study, tiny):
    def run(note):
        Path(shutil.copytree(tiny, "words", dirs_exist_ok=True), "vocab.txt").write_text(note)
        computed = study(settings={"tokenizer": "words"})
        return computed, read_results(["runs"])[0].source

    (_, first), (_, second) = run("first"), run("second")
    assert first != second
    assert run("first") == (0, first)


VARIANT = (
    IMPORTS
    + """
from pathlib import Path

@icl_tasks.variant
def mine(demos, draw):
    old, new = Path("edit.txt").read_text().split(",")
    return [replace(d, input=d.input.replace(old, new)) for d in demos]
"""
)


@pytest.fixture
def edited(study, monkeypatch):
    """Runs a variant that replaces one text by another, both of which it reads from a file."""
    Path("mine.py").write_text(VARIANT)
    monkeypatch.setenv("ICL_PLUGINS", "mine.py")

    def edited(old, new, **flags):
        Path("edit.txt").write_text(f"{old},{new}")
        return study(table("tickets.csv"), variants="mine", **flags)

    return edited


@pytest.mark.parametrize("old", [" ", "note"], ids=["on any text", "on this data alone"])
def test_a_variant_that_goes_back_to_its_first_version_is_current_in_it(edited, old):
    assert edited(old, " A ") == edited(old, " B ") > 0
    assert edited(old, " A ") == 0
    first, second = read_results(["runs"])
    assert first.asked > second.asked
    assert not first.superseded
    assert second.superseded or first.record.variant_sha256 != second.record.variant_sha256
    scores = icl_tasks.load("runs").only(variant="mine").scores
    current = scores[["superseded" not in str(marks) for marks in scores.marks]]
    assert current.log_loss.tolist() == pytest.approx([first.scores["log_loss"]])


def test_an_edit_that_the_probe_misses_keeps_the_runs_before_it_out_of_means(edited, tiny):
    def current():
        return [result.model for result in read_results(["runs"]) if not result.superseded]

    a, b, c = ({"model": shutil.copytree(tiny, name), "name": name} for name in "abc")
    edited("note", "A", **a), edited("note", "A", **b)
    edited("note", "B", **c), edited("note", "B", **a)
    assert current() == ["a"]
    assert edited("note", "B", **c) == 0
    assert edited("note", "B", **b) > 0
    assert current() == ["a", "b", "c"]
    assert edited("note", "A", **b) == 0
    assert current() == ["b"]


def test_another_version_of_a_variant_is_not_grown(edited):
    edited("note", "A", settings={"icl_seeds": [1]})
    edited("note", "B", settings={"icl_seeds": [2]})
    assert [(r.record.icl_seeds, r.superseded) for r in read_results(["runs"])] == [
        ((1,), True),
        ((2,), False),
    ]


def test_an_edit_that_shows_only_in_late_trials_is_computed_again(edited):
    flags = {"settings": {"icl_select": "bm25", "icl_seeds": [1]}, "limit": 16}
    edited("nothing", "", **flags)
    shown = icl_tasks.load("runs").with_texts(demonstrations=True).demonstrations
    early, late = ({text for pairs in rows for text, _ in pairs} for rows in (shown[:8], shown[8:]))
    assert edited(min(late - early), "changed", **flags) > 0
    assert superseded() == [True, False]


@pytest.mark.parametrize("settings", [{}, {"icl_select": "bm25"}, {"icl_max_length": 24}], ids=str)
def test_with_texts_gives_the_demonstrations_that_the_model_saw(study, settings):
    contexts = []
    study(table("tickets.csv"), settings, rule=lambda pair, _: contexts.append(pair[0]) or -1)
    frame = icl_tasks.load("runs").with_texts(demonstrations=True)
    prompts = {
        tuple(
            " ".join([*(f"{text} {label}" for text, label in row.demonstrations), row.text]).split()
        )
        for row in frame.itertuples()
    }
    assert prompts == {tuple(context.split()) for context in contexts}
    assert [*map(len, frame.pool_rows)] == [*map(len, frame.demonstrations)]


def test_no_stored_file_has_a_path_of_the_machine(study, tiny, tmp_path, monkeypatch):
    model = shutil.copytree(tiny, tmp_path / "private/out/checkpoint-500")
    corpus = tmp_path / "texts/corpus.txt"
    data = table(tmp_path / "texts/tickets.csv")
    corpus.write_text("".join(f"Some other sentence {n}.\n" for n in range(50)))
    settings = {"icl_ood_corpus": str(corpus), "icl_data_dir": "/home/me/data", "tokenizer": model}
    settings["icl_eval_data"] = write_csv(
        tmp_path / "test.csv", [("text", "label"), ("x", "a"), ("y", "b")]
    )
    monkeypatch.chdir(Path(tiny).parent)
    flags = {"model": model, "variants": "gold_labels,ood_inputs"}
    study(data, {k: str(v) for k, v in settings.items()}, **flags)
    stored = "".join(f"{p.relative_to(tmp_path)}{p.read_text()}" for p in tmp_path.glob("runs/*/*"))
    assert "out/checkpoint-500" in stored
    assert [word for word in (tmp_path.name, "private", "/home") if word in stored] == []
    assert study(data, {k: str(v) for k, v in settings.items()}, **flags) == 0
    assert set(icl_tasks.load(tmp_path / "runs").with_texts().text) == {"x", "y"}
