"""Labels, options and answers that a tokenizer cannot represent are refused."""

import json
import string

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from helpers.support import load_task, write_csv
from icl_tasks.errors import IclError


@pytest.fixture(scope="module")
def latin(tmp_path_factory):
    """The folder of a tokenizer that knows only ASCII, and no case."""
    pieces = ["<unk>", "</s>", *string.printable]
    tokenizer = Tokenizer(models.BPE({p: n for n, p in enumerate(pieces)}, [], unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
    folder = tmp_path_factory.mktemp("latin")
    special = {"unk_token": "<unk>", "eos_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    return str(folder)


def build(name, tokenizer, data, **settings):
    task = load_task(name, tokenizer=tokenizer, icl_data=str(data), icl_seeds=[1], **settings)
    task.set_config("num_fewshot", 2)
    task.build_all_requests(limit=None if "curve" not in name else 1)
    return task.instances


def labelled(folder, labels):
    rows = [(f"text {n}", labels[n % len(labels)]) for n in range(40)]
    return write_csv(folder / "labels.csv", [("text", "label"), *rows])


def questions(folder, options_of):
    rows = [
        {"question": f"question {n}", "options": options_of(n), "answer": options_of(n)[n % 2]}
        for n in range(40)
    ]
    (path := folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"data": path, "icl_eval_data": str(path)}


@pytest.mark.parametrize(
    "task",
    [
        *(f"icl_gold_labels_custom{method}" for method in ("", "_channel", "_generate")),
        *("icl_no_demos_custom", "icl_curve_gold_labels_custom", "icl_task_vector_custom"),
    ],
)
def test_labels_with_the_unknown_token_are_named_under_every_method(latin, tmp_path, task):
    with pytest.raises(IclError, match=r"unknown token for the labels 'süß', '好'\. Reword"):
        build(task, latin, labelled(tmp_path, ["bad", "süß", "好"]))


def test_a_variant_that_replaces_the_labels_runs(latin, tmp_path):
    assert build("icl_abstract_labels_custom", latin, labelled(tmp_path, ["好", "差"]))


@pytest.mark.parametrize("method", ["", "_channel", "_generate"])
def test_different_options_with_equal_tokens_are_refused(latin, tmp_path, method):
    data = questions(tmp_path, lambda n: ["CO", "Co"] if n == 7 else [f"a{n}", f"b{n}"])
    with pytest.raises(IclError, match="same tokens for 'CO' and 'Co'"):
        build(f"icl_gold_labels_custom{method}", latin, **data)


def test_a_stray_character_passes_and_a_common_one_does_not(latin, tmp_path, caplog):
    def with_strays(count):
        data = questions(tmp_path, lambda n: [f"{n}" + "°" * (n < count), f"b{n}"])
        return build("icl_gold_labels_custom", latin, **data)

    assert with_strays(2)
    assert "2 of the 40 evaluation examples" in caplog.text
    with pytest.raises(IclError, match=r"3 of the 40 evaluation examples, as in '\d°'"):
        with_strays(3)


@pytest.mark.parametrize("method", ["", "_generate"])
def test_free_answers_that_the_model_cannot_write_are_refused(latin, tmp_path, method):
    data = labelled(tmp_path, [f"żółw {n}" for n in range(40)])
    with pytest.raises(IclError, match=r"unknown token .* as in 'żółw"):
        build(f"icl_gold_labels_custom{method}", latin, data, icl_answers="free")
