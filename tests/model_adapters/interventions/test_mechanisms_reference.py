"""GPT-2's word tasks without its induction heads, against values from plain hooks."""

import json

import pytest

from helpers.support import evaluate
from model_adapters.hf_icl import SharedPrefixLM


def test_ablated_word_tasks(data_dir, reference_dir):
    lm = SharedPrefixLM("gpt2", device="cpu", dtype="float32", ablate="induction:3")
    lines = (reference_dir / "gpt2_word_tasks.jsonl").read_text().splitlines()
    assert lines
    for row in map(json.loads, lines):
        task, expected = f"icl_gold_labels_{row['dataset']}", row["ablated"]
        settings = {"pretrained": "gpt2", "icl_data_dir": data_dir, "icl_seeds": [row["seed"]]}
        output = evaluate(lm, task, settings, num_fewshot=row["k"])
        assert output["config"]["ablated_heads"] == expected.pop("heads")
        found = {name: output["results"][task][f"{name},none"] for name in expected}
        assert found == pytest.approx(expected, abs=2e-3)
