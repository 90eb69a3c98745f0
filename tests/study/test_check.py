"""`icl-eval check`, on simulated predictions."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from helpers.stored import made_up, store_result, write_lm_eval
from icl_tasks.analysis.intervals import interval_of
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.study.gate.checks import against_baseline
from icl_tasks.study.gate.score_changes import margin
from icl_tasks.study.gate.verdicts import FAILING, Allowance, judge, passed

DRAWS = np.random.default_rng(0).random((5, 400))
GOOD = DRAWS < 0.8
USUAL = Allowance(tolerance=0.01, max_drop=0.1)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Stores the results in `new` and the baseline in `old`. Returns the exit code and the text."""
    monkeypatch.chdir(tmp_path)

    def check(new, old, *words):
        for folder, results in (("new", new), ("old", old)):
            shutil.rmtree(folder, ignore_errors=True)
            Path(folder).mkdir()
            for result in results or []:
                store_result(Path(folder), result)
        words = ["check", "new", *([] if old is None else ["--baseline", "old"]), *words]
        outcome = CliRunner().invoke(app, words, catch_exceptions=False)
        return outcome.exit_code, outcome.stdout

    return check


def test_a_rerun_passes_under_another_name_and_a_planted_drop_fails(check):
    old = [made_up(GOOD, name, "step1") for name in ("sst2", "rte")]
    new = [made_up(GOOD, name, "step2") for name in ("sst2", "rte")]
    assert check(new, old, "--tolerance", "0")[0] == 0
    code, text = check(
        [new[0], made_up(DRAWS < 0.75, "rte", "step2")], old, "--output_path", "a.md"
    )
    assert code == 1
    assert "| **dropped** | `step2` | `icl_gold_labels_rte` | 16 | macro_f1 |" in text
    assert "| ok | `step2` | `icl_gold_labels_sst2` |" in text
    assert "`step2` is set against `step1`." in text
    assert Path("a.md").read_text() == text


def test_a_drop_must_be_beyond_both_the_tolerance_and_the_noise(check):
    old = [made_up(GOOD)]
    assert check([made_up(DRAWS < 0.75)], old, "--tolerance", "0.1")[0] == 0
    assert check([made_up(DRAWS < 0.9)], old)[0] == 0
    code, text = check([made_up(DRAWS[:, ::-1] < 0.78)], old)
    assert (code, "1 within noise" in text) == (0, True)
    assert "The largest drop that passed as noise is 0.0" in text


def test_without_predictions_only_a_larger_drop_stands_out(check):
    old = [replace(made_up(GOOD), predictions=None)]
    code, text = check([made_up(DRAWS < 0.78)], old)
    assert (code, "not paired" in text) == (0, True)
    assert check([made_up(DRAWS < 0.78)], [made_up(GOOD)])[0] == 1
    assert check([made_up(DRAWS < 0.7)], old)[0] == 1


@pytest.mark.parametrize("seeds", [1, 5])
def test_standard_errors_give_the_interval_that_predictions_give(seeds):
    result = made_up(DRAWS[:seeds] < np.linspace(0.6, 0.8, seeds)[:, None])
    full, bare = (margin(r, "acc", 0.5) for r in (result, replace(result, predictions=None)))
    assert vars(interval_of(bare)) == pytest.approx(vars(interval_of(full)), abs=1e-4)


def simulated(rng, tasks, drop):
    """Two checkpoints whose errors differ on a fifth of the cells, with spread between seeds."""
    shape = (tasks, 5, 60)
    old = rng.random(shape)
    new = np.where(rng.random(shape) < 0.2, rng.random(shape), old)
    level = 0.7 + rng.normal(0, 0.05, (tasks, 5, 1))
    base = made_up(np.ones(shape[1:], bool))
    answers = base.predictions.answers

    def result(task, model, right):
        predictions = replace(base.predictions, predicted=np.where(right, answers, 1 - answers))
        record = base.record.model_copy(update={"dataset": str(task)})
        named = {"task": str(task), "source": Path(model), "record": record}
        return replace(base, scores={"acc": right.mean()}, predictions=predictions, **named)

    new, old = (
        [result(task, model, right) for task, right in enumerate(rights)]
        for model, rights in (("new", new < level - drop), ("old", old < level))
    )
    return judge(list(against_baseline(new, old, "acc")), USUAL)


def test_a_hundred_noisy_tasks_rarely_raise_an_alarm():
    rng = np.random.default_rng(0)
    checks = [simulated(rng, 100, 0) for _ in range(20)]
    assert all(sum(r.status == "within noise" for r in rows) > 10 for rows in checks)
    assert sum(not passed(rows) for rows in checks) <= 1


def test_a_small_drop_everywhere_fails_the_mean():
    *tasks, mean = simulated(np.random.default_rng(0), 100, 0.03)
    assert (mean.task, mean.status) == (None, "dropped")
    assert sum(row.status == "dropped" for row in tasks) < 5


def test_many_tasks_do_not_widen_the_interval_of_their_mean():
    """With three seeds, bounds for 40 rows at once would let a fall of 20 points pass."""
    fallen, names = np.array([[0.57], [0.6], [0.63]]) > DRAWS[:3], list(map(str, range(40)))
    new = [made_up(fallen, name, "new") for name in names]
    old = [made_up(GOOD[:3], name, "old") for name in names]
    *_, mean = judge(list(against_baseline(new, old, "acc")), Allowance(0.01, 1))
    assert (mean.task, mean.status) == (None, "dropped")


def constant(share, seeds=2, examples=400, **settings):
    """Predicts the first of two even classes for `share` of the examples, and else is right."""
    places = np.arange(examples)
    right = (places % 2 == 0) | (places < round(2 * (1 - share) * examples))
    return made_up(np.tile(right, (seeds, 1)), **settings)


def test_a_collapse_of_every_task_fails_at_two_seeds(check):
    old = [made_up(DRAWS[:2] < [[0.7], [0.9]], name) for name in "abc"]
    code, text = check([constant(1, dataset=name) for name in "abc"], old)
    assert (code, "\n4 dropped.\n" in text, text.count("answers one class")) == (1, True, 3)


def test_a_fall_in_one_of_156_tasks_fails_although_its_seeds_disagree():
    old = [made_up(DRAWS < 0.77, str(n), "old") for n in range(156)]
    new = [replace(result, model="new", source=Path("new")) for result in old]
    new[7] = made_up(np.linspace(0.1, 0.56, 5)[:, None] > DRAWS, "7", "new")
    rows = judge(list(against_baseline(new, old, "macro_f1")), USUAL)
    (failed,) = (row for row in rows if row.status in FAILING)
    assert (failed.task, failed.status) == (new[7].task, "dropped")
    assert failed.change.high > 0


@pytest.mark.parametrize(
    ("before", "after", "fails"),
    [(0.8, 0.95, True), (0.93, 1, True), (0.94, 0.955, False), (0.96, 1, False), (0.6, 0.9, False)],
)
def test_a_model_that_newly_answers_one_class_fails_whatever_its_score(check, before, after, fails):
    code, text = check([constant(after)], [constant(before)], "--tolerance", "0.9")
    assert (code, "**one class**" in text) == (fails, fails)


@pytest.mark.parametrize(
    ("before", "after", "fails"), [(0.8, 1, True), (0.98, 1, False), (0.6, 0.9, False)]
)
def test_scores_alone_show_a_single_class(check, before, after, fails):
    new, old = (replace(constant(s, classes=2), predictions=None) for s in (after, before))
    assert check([new], [old], "--tolerance", "0.9")[0] == fails


def test_multiple_choice_has_no_classes(check):
    new, old = (replace(r, scores={"acc": r.scores["acc"]}) for r in (constant(1), constant(0.8)))
    assert check([new], [old], "--tolerance", "0.9")[0] == 0


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("", 1),
        ("--max_drop 0.15", 0),
        ("--max_drop 0", 1),
        ("--tolerance 0.2", 0),
        ("--tolerance 0.12", 1),
        ("--tolerance 0.12 --max_drop 1", 0),
    ],
)
def test_max_drop_overrules_the_noise_and_gives_way_to_a_larger_tolerance(check, words, code):
    new = [made_up(np.arange(400) < [[320], [200]])]  # 0.65, and noise could explain much more
    words = [*words.split(), "--metric", "acc"]
    assert check(new, [made_up(np.arange(400) < [[320], [320]])], *words)[0] == code
    Path("least.yaml").write_text("thresholds: [{task: '*', at_least: 0.8}]")
    assert check(new, None, "--thresholds", "least.yaml", *words)[0] == code


@pytest.mark.parametrize(
    ("right", "advice"),
    [(GOOD, None), (GOOD[:1, :20], "About 1 seed by 65 examples would do"), (GOOD[:1, :1], None)],
)
def test_a_check_that_is_too_weak_says_so_and_passes(check, right, advice):
    code, text = check(*[[made_up(right, evaluation_size=400)]] * 2)
    assert (code, "too weak" in text, (advice or "") in text) == (0, bool(advice), True)


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({"evaluation_size": 62}, "About 1 seed by 62 examples"),
        ({"evaluation_size": 40}, "No study"),
        ({"dataset": "wnli", "data_as_published": True}, "About 1 seed by 65 examples"),
        ({"dataset": "country_capital", "data_as_published": True}, "No study"),
        ({"dataset": "custom"}, "No study"),
    ],
)
def test_the_advice_names_no_more_examples_than_exist(check, record, advice):
    assert advice in check(*[[made_up(GOOD[:1, :20], **record)]] * 2)[1]


def test_a_dataset_that_is_too_small_does_not_spoil_the_advice_for_the_others(check):
    sizes = {"sst2": 400, "rte": 20}
    results = [made_up(GOOD[:1, :20], name, evaluation_size=n) for name, n in sizes.items()]
    assert (
        "fewer, would do for all but 1, whose known examples are too few"
        in check(results, results)[1]
    )


def test_a_new_checkpoint_beside_the_released_one_is_not_passed_over(check):
    released, new = made_up(GOOD, model="step1"), made_up(~GOOD, model="step2")
    code, text = check([released, new], [released])
    assert (code, "**not comparable** | `step2`" in text) == (1, True)
    assert "**dropped**" in check([released, new], [released], "--name", "step2")[1]


def test_a_task_that_the_baseline_lacks_is_listed_and_passes(check):
    code, text = check([made_up(GOOD), made_up(GOOD, "rte")], [made_up(GOOD)])
    assert (code, "| new | `mine` | `icl_gold_labels_rte`" in text) == (0, True)


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (made_up(GOOD, "rte"), "**missing** | `mine` | `icl_gold_labels_sst2`"),
        (made_up(GOOD[:, :50]), "examples is 50 against 400"),
        (made_up(GOOD[:2]), "icl_seeds is"),
        (made_up(GOOD, icl_score="sum"), "icl_score is sum"),
        (made_up(GOOD, evaluation_sha256="other"), "evaluation_sha256 is other"),
    ],
)
def test_what_is_missing_or_not_comparable_fails(check, new, reason):
    code, text = check([new], [made_up(GOOD)])
    assert (code, reason in text) == (1, True)


def test_the_comparable_one_of_several_runs_is_used(check):
    assert check([made_up(GOOD), made_up(~GOOD[:, :50])], [made_up(GOOD)])[0] == 0


def test_several_models_go_by_name(check):
    new = [made_up(GOOD, model="a"), made_up(~GOOD, model="b")]
    assert check(new, [made_up(~GOOD, model="b"), made_up(GOOD, model="a")])[0] == 0
    assert "**missing** | `c`" in check(new, [made_up(GOOD, model="c")])[1]
    assert check(new, [made_up(GOOD, model="c")], "--name", "a")[0] == 0
    assert check(new, new, "--name", "b", "--baseline_name", "a")[0] == 1


def test_it_never_passes_on_nothing(check):
    for new, old, words, message in (
        ([], [made_up(GOOD)], [], "no results of icl tasks in new"),
        ([made_up(GOOD)], [], [], "no results of icl tasks in old"),
        ([made_up(GOOD)], None, [], "nothing to check against"),
        ([made_up(GOOD)], [made_up(GOOD)], ["--name", "other"], "No model is called"),
        ([made_up(GOOD)], [made_up(GOOD)], ["--tolerance", "nan"], "is a fraction"),
        ([made_up(GOOD)], [made_up(GOOD)], ["--max_drop", "10"], "is a fraction"),
        ([made_up(GOOD)], [made_up(GOOD)], ["--tolerance=0.2", "--max_drop=0.1"], "forbids"),
    ):
        with pytest.raises(IclError, match=message):
            check(new, old, *words)
    code, text = check([made_up(GOOD)], None, "--baseline", "new")
    assert (code, "are one file" in text) == (1, True)


def test_a_plain_folder_is_a_baseline(check):
    write_lm_eval(Path("plain"), made_up(GOOD, model="released"))
    assert check([made_up(GOOD)], None, "--baseline", "plain")[0] == 0
    assert check([made_up(DRAWS < 0.75)], None, "--baseline", "plain")[0] == 1


@pytest.mark.parametrize(
    ("threshold", "verdict"),
    [
        ("task: icl_gold_*, at_least: 0.7", "ok"),
        ("task: icl_gold_*, at_least: 0.9", "dropped"),
        ("task: icl_gold_*, at_least: 0.77, metric: acc", "within noise"),
        ("task: icl_gold_*, at_least: 0.751, metric: acc, exact: true", "dropped"),
        ("task: icl_gold_*, at_least: 0.75, metric: acc, exact: true", "ok"),
        ("task: icl_gold_*, at_least: 0.7, num_fewshot: 8", "missing"),
        ("task: icl_random_*, at_least: 0.7", "missing"),
    ],
)
def test_thresholds(check, threshold, verdict):
    Path("least.yaml").write_text(f"thresholds: [{{{threshold}}}]")
    code, text = check([made_up([np.arange(400) < 300])], None, "--thresholds", "least.yaml")
    assert (code, f"\n1 {verdict}.\n" in text) == (verdict in FAILING, True)


@pytest.mark.parametrize("content", ["", "thresholds: []", "thresholds: [{task: a, at_least: 80}]"])
def test_thresholds_that_could_not_work_are_refused(check, content):
    Path("least.yaml").write_text(content)
    with pytest.raises(IclError, match="does not describe thresholds"):
        check([made_up(GOOD)], None, "--thresholds", "least.yaml")


@pytest.mark.parametrize("name", ["<b>a|b</b>", "`` [x](y) `", "a\\|*b*", "a\n# b\x1b[31m"])
def test_names_stay_text(check, name):
    _, text = check([made_up(GOOD, model=name)], [made_up(GOOD)])
    tokens = MarkdownIt().enable("table").parse(text)
    cells = [tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "td_open"]
    shown = name.replace("\n", r"\n").replace("\x1b", r"\x1b")
    assert [(token.type, token.content) for token in cells[1]] == [("code_inline", shown)]
    assert cells[2][0].content == "icl_gold_labels_sst2"


def test_one_seed_is_named_and_excuses_no_drop(check):
    code, text = check([made_up(DRAWS[:1] < 0.75)], [made_up(GOOD[:1])])
    assert (code, "In 1 of 1 rows there is **one seed**" in text) == (1, True)
    assert "one seed" not in check([made_up(GOOD)], [made_up(GOOD)])[1]
    alone = replace(made_up(GOOD[:1], variant="no_demos"), k=0)
    assert "one seed" not in check([alone], [alone])[1]
