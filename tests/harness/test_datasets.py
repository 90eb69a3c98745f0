"""The shipped datasets, their task names, tags and groups."""

from collections import Counter
from pathlib import Path

import pytest
from lm_eval.tasks import TaskManager

from helpers.support import StandIn, evaluate, write_csv
from icl_tasks.data.corpus import load_corpus
from icl_tasks.data.dataset import _best_source, _in_wording, load_dataset
from icl_tasks.data.spec import BUNDLE, dataset_specs
from icl_tasks.harness.catalogue import TaskId, catalogue, group_configs, suites
from icl_tasks.protocol.variants import VARIANTS

SPECS = dataset_specs()
SUBSETS = {"agnews", "imdb", "qasc", "quarel"}  # in the offline copy that CI uses
PAPERS_TEMPLATES = "financial_phrasebank poem_sentiment mrpc rte sick tweet_hate openbookqa"
PAPERS_TEMPLATES += " arc_challenge codah commonsense_qa copa"


def test_each_description_is_complete():
    for name, spec in SPECS.items():
        assert all((spec.description, spec.citation, spec.licence, spec.manual or spec.worked)), (
            name
        )
        assert (spec.published is None) == (name == "sample")
    own = {name for name, spec in SPECS.items() if spec.manual and spec.manual.origin == "paper"}
    assert own == set(PAPERS_TEMPLATES.split())


@pytest.fixture(scope="module")
def _nothing_loaded():
    """A dataset warns as it loads. So this test comes first, and the others reuse its loads."""
    for cached in (_in_wording, _best_source):
        cached.cache_clear()


@pytest.mark.usefixtures("_nothing_loaded")
@pytest.mark.parametrize("name", sorted(SPECS.keys() - {"sample"}))
def test_the_offline_copy_is_as_published_unless_it_is_a_subset(name, data_dir, caplog):
    dataset = load_dataset(SPECS[name], Path(data_dir))
    assert dataset.record["data_as_published"] == (name not in SUBSETS)
    warnings = [record for record in caplog.records if record.name.startswith("icl_tasks")]
    assert len(warnings) == (name in SUBSETS)
    assert not [
        e for e in (*dataset.pool, *dataset.evaluation) if "\\n" in "".join(e.options) + e.input
    ]


def test_every_registered_task_runs(data_dir, tmp_path):
    rows = [("text", "label"), *((f"Ticket {n}", "ab"[n % 2]) for n in range(50))]
    own = write_csv(tmp_path / "own.csv", rows)
    metadata = {"tokenizer": "gpt2", "icl_data_dir": data_dir, "icl_data": own, "icl_seeds": 21}
    manager = TaskManager(include_defaults=False, metadata=metadata)
    lm = StandIn("gpt2")
    tasks = catalogue()
    assert set(manager.all_subtasks) == tasks.keys()
    scored = (n for n, t in tasks.items() if t.method in ("direct", "channel") or t.scorer.logs)
    for name in (
        name for name in scored if tasks[name].applies and {*tasks[name].kinds} - {"worked"}
    ):
        task = manager.load(name)["tasks"][name]
        task.build_all_requests(limit=1)
        lm.seen = []
        values = task.process_results(task.eval_docs[0], lm.loglikelihood(task.instances, True))
        assert (values["k_used"] > 0) == tasks[name].uses_demos, name
        assert len(lm.seen) == max(len(task.eval_docs[0]["options"]), 1), name
        for sent, (_, before, scored) in zip(task.instances, lm.seen, strict=True):
            assert len(before + scored) <= 1024, name
            assert len(scored) == sent.request.continuation_tokens, name


@pytest.mark.parametrize(
    ("name", "seed", "present"),
    [
        ("poem_sentiment", 13, {"negative", "no_impact"}),
        ("tweet_feminist", 42, {"against", "favor"}),
        ("climate_fever", 21, {"Not enough info", "Refutes", "Supports"}),
        ("hate_speech18", 87, {"noHate"}),
        ("ethos_race", 100, {"false"}),
    ],
)
def test_draws_that_are_known_to_miss_a_class(run, data_dir, name, seed, present):
    metadata = {"icl_data_dir": data_dir, "icl_seeds": seed, "max_length": 10**5}
    (context, _), *_ = run(f"icl_gold_labels_{name}", metadata)[1].pairs
    assert {demo.split("\n")[-1] for demo in context.split("\n\n\n")[:-1]} == present


@pytest.mark.parametrize(
    ("name", "text", "answer", "manual_answer"),
    [
        ("medical_questions_pairs", "Azithromycin this morning", "Similar", "similar"),
        ("medical_questions_pairs_min2022", "Azithromycin this morning", "Dissimilar", "different"),
        ("sst5", "a stirring , funny and finally transporting", "great", "great"),
        ("agnews", "Fears for T N pension", "Business", "Business"),
        ("piqa", "When boiling butter", "Pour it into a jar", "Pour it into a jar"),
    ],
)
def test_label_words_mean_what_they_say(data_dir, name, text, answer, manual_answer):
    def answer_in(wording):
        dataset = load_dataset(SPECS[name], Path(data_dir), wording)
        return next(e.answer for e in (*dataset.pool, *dataset.evaluation) if text in e.input)

    assert answer_in("minimal") == answer
    assert answer_in("manual").endswith(f": {manual_answer}")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("sst5", {"terrible": 139, "bad": 289, "neutral": 229, "good": 279, "great": 165}),
        ("medical_questions_pairs", {"Dissimilar": 295, "Similar": 315}),
    ],
)
def test_class_counts(data_dir, name, counts):
    assert Counter(e.answer for e in load_dataset(SPECS[name], Path(data_dir)).evaluation) == counts


def test_sample_is_balanced_and_has_no_sentence_twice():
    dataset = load_dataset(SPECS["sample"], None)
    assert Counter(e.answer for e in dataset.pool) == {"negative": 32, "positive": 32}
    assert Counter(e.answer for e in dataset.evaluation) == {"negative": 50, "positive": 50}
    texts = [e.input for e in (*dataset.pool, *dataset.evaluation)]
    assert len({*texts, *load_corpus(BUNDLE / "sample/ood.txt", None).sentences}) == 64 + 100 + 64


def test_the_manual_template_words_demonstrations_and_query(run, sorted_sst2):
    _, lm = run("icl_manual_gold_labels_sst2", {"icl_data_dir": sorted_sst2}, num_fewshot=1)
    assert "".join(lm.pairs[0]).translate(dict.fromkeys(b"0123456789")) in {
        f"Sentence: text \nLabel: {word}\n\n\nSentence: text \nLabel: Negative"
        for word in ("Negative", "Positive")
    }


def test_multiple_choice_has_no_macro_f1_and_is_judged_by_text(data_dir):
    name, metadata = "icl_no_demos_commonsense_qa", {"tokenizer": "gpt2", "icl_data_dir": data_dir}
    docs = (
        TaskManager(include_defaults=False, metadata=metadata).load(name)["tasks"][name].eval_docs
    )
    doc = next(doc for doc in docs if doc["options"].count(doc["answer"]) == 2)
    lm = StandIn(
        "gpt2", lambda pair, scored: -len(scored) * (1 if pair[1] == "\n" + doc["answer"] else 50)
    )
    row = evaluate(lm, name, metadata, samples={name: [doc["index"]]})["results"][name]
    assert (row["acc,none"], row["log_loss,none"]) == pytest.approx((1, 0))
    assert "macro_f1,none" not in row


def test_groups_hold_each_dataset_once():
    sizes = {name: len(set(datasets)) for name, datasets in suites().items()}
    papers = [
        f"{p}_{k}" for p in ("min2022", "ablation") for k in ("classification", "multichoice")
    ]
    assert [sizes[name] for name in papers] == [16, 10, 5, 4]
    assert "medical_questions_pairs_min2022" in suites()["min2022_classification"]
    groups = {config["group"]: config["task"] for config in group_configs()}
    assert "icl_abstract_labels_min2022_classification_channel" in groups
    assert "icl_abstract_labels_min2022_multichoice" not in groups
    assert not groups.keys() & catalogue().keys()
    for name, members in groups.items():
        tasks = [catalogue()[member] for member in members]
        ((variant, method),) = {(task.variant, task.method) for task in tasks}
        (suite,) = (suite for suite in sizes if TaskId(variant, suite, method).name == name)
        assert len(members) == sizes[suite]


@pytest.mark.parametrize(
    ("group", "metrics"),
    [
        ("icl_random_labels_ablation_classification", ["acc", "macro_f1", "log_loss"]),
        ("icl_random_labels_ablation_multichoice_channel", ["acc", "log_loss"]),
    ],
)
def test_a_group_is_an_unweighted_average(run, data_dir, group, metrics):
    results, _ = run(group, {"icl_data_dir": data_dir, "icl_seeds": 13}, limit=0.05, num_fewshot=1)
    rows = [results["results"][name] for name in results["group_subtasks"][group]]
    assert len({row["sample_len"] for row in rows}) > 1
    for metric in metrics:
        mean = sum(row[f"{metric},none"] for row in rows) / len(rows)
        error = sum(row[f"{metric}_stderr,none"] ** 2 for row in rows) ** 0.5 / len(rows)
        assert results["groups"][group][f"{metric},none"] == pytest.approx(mean)
        assert results["groups"][group][f"{metric}_stderr,none"] == pytest.approx(error)


def test_overlapping_groups_are_the_harnesss_error():
    groups = [f"icl_gold_labels_{suite}_multichoice" for suite in ("min2022", "ablation")]
    with pytest.raises(ValueError, match="Duplicate task"):
        TaskManager(include_defaults=False).load(groups)


@pytest.mark.parametrize(
    ("tag", "suffixes"),
    [
        ("sst2", ["", "_channel"]),
        ("sst2_direct", [""]),
        ("copa", ["", "_channel"]),
        ("copa_channel", ["_channel"]),
    ],
)
def test_tags(tag, suffixes):
    dataset = tag.partition("_")[0]
    variants = [name for name, variant in VARIANTS.items() if SPECS[dataset].kind in variant.kinds]
    tasks = TaskManager(include_defaults=False).load(f"icl_all_{tag}")["tasks"]
    assert tasks.keys() == {f"icl_{v}_{dataset}{suffix}" for v in variants for suffix in suffixes}
