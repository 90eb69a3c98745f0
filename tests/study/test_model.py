"""How a study loads its back end."""

from types import SimpleNamespace

import pytest

from icl_tasks.errors import IclError
from icl_tasks.harness.registration import register
from icl_tasks.study import model


@pytest.mark.parametrize(
    ("back_end", "given", "expected"),
    [("vllm", {}, "auto"), ("sglang", {}, "auto"), ("vllm", {"batch_size": 4}, 4), ("hf", {}, 1)],
)
def test_an_engine_that_batches_by_itself_gets_all_requests(
    tiny, monkeypatch, back_end, given, expected
):
    monkeypatch.setattr(model, "get_model", lambda _: SimpleNamespace(create_from_arg_obj=dict))
    arguments = model.ModelSpec(back_end, {"pretrained": tiny, **given}).load()
    assert arguments["batch_size"] == expected


@pytest.mark.parametrize(
    ("back_end", "argument", "message"),
    [
        ("hf-icl", "activations", "Leave out activations=, and use the preset dai2023 or `activ"),
        ("vllm", "task_vectors", "vllm does not know task_vectors=. Use --model hf-icl"),
    ],
)
def test_a_folder_that_would_stay_empty_is_refused(tiny, back_end, argument, message):
    register()
    with pytest.raises(IclError, match=message):
        model.ModelSpec(back_end, {"pretrained": tiny, argument: "folder"})
