"""What a stored identity keeps of a model's paths."""

import json
from types import SimpleNamespace

import pytest

from icl_tasks.experiments.induction import heads_path, read_heads, store_heads
from icl_tasks.results.identity import default_name, model_identity, without_paths
from icl_tasks.results.naming import step_of, without_step


def stored(path, **more):
    return without_paths(model_identity("hf", {"pretrained": path, **more}, {}))


@pytest.mark.parametrize(
    ("path", "tail", "step"),
    [
        ("/home/alice/work/out/checkpoint-500", "/out/checkpoint-500", 500),
        ("/home/alice/step5/tuned/step70/hf/merged", "/step70/hf/merged", 70),
        ("/home/alice/mine", "/mine", None),
        ("/home/alice/models/mine/", "/models/mine", None),
        ("C:\\Users\\alice\\out\\checkpoint-500", "/out/checkpoint-500", 500),
    ],
)
def test_only_the_end_of_a_path_is_kept(path, tail, step):
    identity = stored(path, peft="/home/alice/adapters/lora", gguf_file="/home/alice/q4/m.gguf")
    assert "alice" not in json.dumps(identity)
    assert identity["arguments"]["pretrained"].endswith(tail)
    assert step_of(identity) == step
    assert default_name(stored(path)) == "/".join(tail.split("/")[1:][-2:])
    assert without_paths(identity) == identity


@pytest.mark.parametrize("path", ["gpt2", "me/model", "a/b/out/model", "/out/model", "/model"])
def test_a_hub_id_a_relative_path_and_a_short_one_stay(path):
    assert stored(path)["arguments"] == {"pretrained": path}


def test_folders_that_end_alike_are_two_models_and_two_training_runs():
    first, later, other = map(stored, ["/a/out/step1", "/a/out/step2", "/b/out/step1"])
    assert default_name(first) == default_name(other) == "out/step1"
    assert first != other
    assert without_step(first) == without_step(later) != without_step(other)


def test_stored_induction_scores_hold_no_path(tmp_path):
    identity = model_identity("hf", {"pretrained": "/home/alice/out/mine"}, {})
    lm = SimpleNamespace(precision="float32", induction_scores=lambda: [[0.5]])
    store_heads(tmp_path, default_name(identity), identity, lm)
    assert "alice" not in heads_path(tmp_path, identity).read_text()
    assert read_heads([tmp_path])[0].model_identity == without_paths(identity)
