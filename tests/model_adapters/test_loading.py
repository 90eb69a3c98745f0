"""Our back ends score the weights that are stored, and on a CPU in float32."""

from types import SimpleNamespace

import peft
import psutil
import pytest
import torch
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, RobertaConfig, T5GemmaConfig

import icl_tasks
from helpers import families
from helpers.support import VOCABULARY, evaluate, save, tiny_model
from helpers.untied import untied, untied_t5
from icl_tasks.errors import IclError
from icl_tasks.harness import checkpoint as checkpoints
from icl_tasks.study.model import ModelSpec
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.metaicl import MetaIclLM
from model_adapters.moattn.lm import MoAttnLM


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def copy_of_weights(model):
    return {name: weight.clone() for name, weight in model.state_dict().items()}


@pytest.mark.parametrize("make", [untied, untied_t5])
def test_an_output_layer_that_is_stored_apart_is_loaded(tmp_path, tokenizer, make):
    model = make()
    folder = save(tmp_path, model, tokenizer)
    assert_same_weights(SharedPrefixLM(folder, device="cpu").model, model.state_dict())
    stock = HFLM(folder, device="cpu").model  # the harness's fault, which this works around
    assert stock.lm_head.weight is stock.get_input_embeddings().weight


@pytest.mark.parametrize("make", [untied, untied_t5])
def test_stock_hf_is_refused_where_it_overwrites_that_layer(tmp_path, tokenizer, make):
    folder, task = save(tmp_path / "model", make(), tokenizer), "icl_no_demos_sample"
    refusal = r"has changed this model's output layer.*--model hf-icl"
    auto = AutoModelForCausalLM if make is untied else AutoModelForSeq2SeqLM
    for given in (folder, auto.from_pretrained(folder)):
        with pytest.raises(IclError, match=refusal):
            evaluate(HFLM(given, device="cpu"), task, {"pretrained": folder}, limit=1)
    study = {"datasets": "sample", "variants": "no_demos", "output_path": tmp_path / "runs"}
    with pytest.raises(IclError, match=refusal):
        icl_tasks.run(model="hf", model_args={"pretrained": folder, "device": "cpu"}, **study)


SMALL = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 16}
SMALL |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}


def two_embeddings():
    config = T5GemmaConfig(encoder=dict(SMALL), decoder=dict(SMALL), vocab_size=VOCABULARY)
    return AutoModelForSeq2SeqLM.from_config(config)


def tied_bias():
    return AutoModelForCausalLM.from_config(RobertaConfig(is_decoder=True, **SMALL))


@pytest.mark.parametrize("make", [two_embeddings, tied_bias])
@pytest.mark.parametrize("is_apart", [False, True])
def test_only_weights_that_are_tied_to_each_other_are_compared(tmp_path, tokenizer, make, is_apart):
    model = make()
    if is_apart:
        layer = model.get_output_embeddings()
        layer.weight = torch.nn.Parameter(layer.weight + 1)
    spec = ModelSpec("hf", {"pretrained": save(tmp_path, model, tokenizer)})
    assert spec.is_changed_by_tying == is_apart


def test_moattn_keeps_that_layer_too(tmp_path, tokenizer):
    model = untied()
    weights = copy_of_weights(model)
    for given in (save(tmp_path, model, tokenizer), model):
        lm = MoAttnLM(given, tokenizer=tokenizer, eta=0.5, device="cpu")
        assert_same_weights(lm.model, weights)


@pytest.mark.parametrize("make", [untied, untied_t5])
def test_evaluate_leaves_the_callers_model_as_it_is(tokenizer, make):
    model = make().bfloat16()
    weights, attributes = copy_of_weights(model), set(vars(model))
    icl_tasks.evaluate(model, "icl_no_demos_sample", tokenizer=tokenizer, limit=1)
    assert_same_weights(model, weights)
    assert set(vars(model)) == attributes


@pytest.mark.parametrize(
    ("make", "rows", "is_resized"),
    [
        (untied, VOCABULARY + 24, False),
        (untied_t5, VOCABULARY + 24, False),
        (untied, VOCABULARY + 24, True),
        (untied, VOCABULARY - 2, True),
        (tiny_model, VOCABULARY - 2, True),
    ],
)
def test_an_adapter_gets_the_model_that_it_was_trained_on(
    tmp_path, tokenizer, make, rows, is_resized
):
    model = make(vocab_size=rows)
    base, is_t5 = save(tmp_path / "base", model, tokenizer), model.config.is_encoder_decoder
    model = (AutoModelForSeq2SeqLM if is_t5 else AutoModelForCausalLM).from_pretrained(base)
    if is_resized:
        model.config.tie_word_embeddings = make is tiny_model
        model.resize_token_embeddings(VOCABULARY)
    config = peft.LoraConfig(fan_in_fan_out=not is_t5, init_lora_weights=False)
    trained = peft.get_peft_model(model, config).eval()
    trained.save_pretrained(tmp_path / "adapter", save_embedding_layers=is_resized)
    lm = SharedPrefixLM(base, peft=str(tmp_path / "adapter"), device="cpu")
    assert_same_weights(lm.model, trained.state_dict())
    spec = ModelSpec("hf-icl", {"pretrained": base, "peft": str(tmp_path / "adapter")})
    assert spec.is_changed_by_tying == (make is not tiny_model)


@pytest.mark.parametrize("family", ["qwen3_5", "gemma3"])
def test_an_adapter_that_was_trained_in_a_wrapper_keeps_its_weights(family, tmp_path, tokenizer):
    base = save(tmp_path / "base", model := families.FAMILIES[family](), tokenizer)
    (trained := families.with_lora(model)).save_pretrained(tmp_path / "adapter")
    lm, row = SharedPrefixLM(base, peft=str(tmp_path / "adapter"), device="cpu"), torch.arange(9)
    found = lm.model(row[None]).logits[..., :VOCABULARY]  # Qwen's tokenizer adds a token
    assert torch.allclose(found, trained(row[None]).logits, atol=1e-3)


def test_an_adapter_whose_weights_have_other_names_is_refused(tmp_path, tokenizer):
    base = save(tmp_path / "base", families.FAMILIES["gemma3"](), tokenizer)
    families.with_lora(families.FAMILIES["gemma3_text"]()).save_pretrained(tmp_path / "adapter")
    with pytest.raises(IclError, match="lacks weights for layers that it names"):
        SharedPrefixLM(base, peft=str(tmp_path / "adapter"), device="cpu")


def test_embeddings_that_an_adapter_trained_do_not_become_the_output_layer(tmp_path, tokenizer):
    base = save(tmp_path / "base", model := tiny_model(), tokenizer)
    config = peft.LoraConfig(fan_in_fan_out=True, modules_to_save=["wte"])
    trained = peft.get_peft_model(model, config)
    trained.get_input_embeddings().weight.data += 1
    trained.save_pretrained(tmp_path / "adapter")
    arguments = {"pretrained": base, "peft": str(tmp_path / "adapter"), "device": "cpu"}
    assert_same_weights(SharedPrefixLM(**arguments).model, trained.state_dict())
    assert ModelSpec("hf-icl", arguments).is_changed_by_tying


def test_delta_weights_are_added_once_to_tied_ones(tiny):
    arguments = {"pretrained": tiny, "delta": tiny, "device": "cpu"}
    doubled = {name: 2 * weight for name, weight in tiny_model().state_dict().items()}
    assert_same_weights(SharedPrefixLM(**arguments).model, doubled)
    assert ModelSpec("hf-icl", arguments).is_changed_by_tying


@pytest.fixture
def half(tmp_path, tokenizer):
    return save(tmp_path / "half", tiny_model().bfloat16(), tokenizer)


def planned_and_loaded(back_end="hf-icl", **arguments):
    spec = ModelSpec(back_end, {"device": "cpu"} | arguments)
    return spec.dtype, str(spec.load().model.dtype).removeprefix("torch.")


@pytest.mark.parametrize(
    ("back_end", "arguments", "expected"),
    [
        ("hf-icl", {}, "float32"),
        ("moattn", {"eta": 0.5}, "float32"),
        ("hf-icl", {"dtype": "auto"}, "bfloat16"),
        ("hf-icl", {"dtype": "float16"}, "float16"),
        ("hf-icl", {"mixed_precision_dtype": "bfloat16"}, "bfloat16"),
        ("hf", {}, "bfloat16"),
    ],
)
def test_a_cpu_runs_float32_unless_a_type_is_named(half, back_end, arguments, expected):
    assert planned_and_loaded(back_end, pretrained=half, **arguments) == (expected, expected)


def test_metaicl_runs_float32_too(half, tmp_path):
    torch.save(tiny_model().state_dict(), checkpoint := tmp_path / "model.pt")
    assert MetaIclLM(half, checkpoint=checkpoint, device="cpu").model.dtype == torch.float32


@pytest.mark.parametrize("limit", ["machine", "container", "processes"])
def test_a_model_that_is_too_large_for_float32_keeps_its_type(
    half, tmp_path, monkeypatch, caplog, limit
):
    size = 4 * tiny_model().num_parameters()
    memory = SimpleNamespace(total=size if limit == "machine" else 2 * size)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(checkpoints, "_CGROUPS", tmp_path)
    if limit != "machine":
        assert planned_and_loaded(pretrained=half) == ("float32", "float32")
    if limit == "container":
        (tmp_path / "memory.max").write_text(f"{size}\n")
    if limit == "processes":
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert planned_and_loaded(pretrained=half) == ("bfloat16", "bfloat16")
    assert "float32 may not fit" in caplog.text


@pytest.mark.parametrize(
    ("accelerator", "arguments", "is_on_cpu"),
    [
        ("cuda", {}, False),
        ("cuda", {"device": "cpu"}, True),
        ("cuda", {"device": "cpu", "parallelize": True}, False),
        ("mps", {"device": "mps"}, False),
        ("mps", {"device": "cuda:0"}, True),
    ],
)
def test_an_accelerator_keeps_the_checkpoints_type(monkeypatch, accelerator, arguments, is_on_cpu):
    config = tiny_model().config
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: accelerator == "cuda")
    assert checkpoints.wants_float32(config, arguments) == is_on_cpu
    config.quantization_config = {"quant_method": "fp8"}
    assert not checkpoints.wants_float32(config, arguments)
