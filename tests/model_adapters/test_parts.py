"""The trials that prove a model's parts, and what is refused if it lacks one."""

import gc
import json
import weakref

import numpy as np
import peft
import pytest
import torch

from helpers import dual_runs, families, made_up_family, plain_dual, plain_heads
from helpers.made_up_family import tower
from helpers.support import as_requests, save, tiny_model
from icl_tasks.analysis.dual import analyse
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.section import by_layer_figure, dual_json
from model_adapters import parts
from model_adapters.architectures import TREE
from model_adapters.hf_icl import SharedPrefixLM

SEARCHES = {
    "induction": parts.check_weights,
    "logs": parts.mask_rules,
    "ablation": parts.output_projections,
    "finetuning": parts.key_value_projections,
    "patching": parts.residual_blocks,
}


def refusals(model):
    found = {}
    for name, search in SEARCHES.items():
        try:
            search(model)
        except IclError as error:
            found[name] = str(error)
    plain_heads.assert_no_hooks(model)
    return found


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("quirk", "refused", "reason"),
    [
        (None, set(), ""),
        ("interleaved", {"ablation"}, "side by side"),
        ("reversed", {"ablation"}, "side by side"),
        ("residual in attention", {"logs", "ablation"}, "does not end in a projection"),
        ("other scores", {"induction", "logs"}, "not a softmax over the products"),
        ("keys in queries", {"finetuning"}, "also make its queries"),
        ("residual apart", {"patching"}, "not the one vector"),
        ("reads every block", {"patching"}, "last block's output alone"),
    ],
)
def test_a_part_that_only_looks_right_costs_the_interventions_that_need_it(
    quirk, refused, reason, dtype
):
    found = refusals(tower(quirk).to(dtype))
    assert set(found) == refused
    assert all(reason in message for message in found.values())


def test_scores_that_the_family_s_own_kernel_changes_are_not_logged(monkeypatch):
    monkeypatch.setattr(
        "helpers.made_up_family.eager_attention_forward", made_up_family._weigh, raising=False
    )
    assert set(refusals(tower("other scores"))) == {"logs"}


@pytest.mark.parametrize("model_type", [*sorted(TREE - families.FAMILIES.keys()), "falcon"])
def test_a_listed_architecture_would_pass_the_trial_that_it_skips(model_type, monkeypatch):
    monkeypatch.setattr(parts, "listed_type", lambda _: None)
    model = tiny_model(model_type, **{"alibi": True} if model_type == "falcon" else {})
    assert "induction" not in refusals(model)


def test_latent_attention_is_refused_only_for_finetuning(tokenizer):
    model = families.FAMILIES["deepseek_v3"]()
    assert set(refusals(model)) == {"finetuning"}
    with pytest.raises(IclError, match=r"finetuning: .* one latent vector"):
        dual_runs.run(model, tokenizer, tasks="icl_dual_ft_sample")


@pytest.mark.parametrize("model_type", ["bloom", "mpt", "mamba"])
def test_a_model_whose_attention_cannot_be_seen_is_refused(model_type, tokenizer):
    lm = SharedPrefixLM(tiny_model(model_type), tokenizer=tokenizer)
    with pytest.raises(IclError, match="has no attention, or computes it outside"):
        lm.induction_scores()


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(target_modules=["v_proj"], use_dora=True),
        peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
    ],
    ids=["dora", "ia3"],
)
def test_an_adapter_that_scales_keys_or_values_is_not_finetuned(config, tokenizer):
    model = peft.get_peft_model(tiny_model("llama"), config).eval()
    with pytest.raises(IclError, match=r"no plain LoRA.*Merge it"):
        dual_runs.run(model, tokenizer, tasks="icl_dual_ft_sample")


@pytest.mark.parametrize(("quirk", "more"), [(None, ["think"]), ("mixes tokens", [])])
def test_only_modules_that_take_each_token_alone_are_tokenwise(quirk, more):
    model = tower(quirk)
    names = ["look.gather", "look.spread", *more]
    expected = [[floor.get_submodule(name) for name in names] for floor in model.floors]
    assert parts.tokenwise_modules(model) == expected


def test_parts_are_found_once_and_again_under_an_adapter_and_keep_no_model_alive():
    model, calls = tiny_model("llama"), []
    plain = parts.output_projections(model)[0]
    with model.model.embed_tokens.register_forward_hook(lambda *_: calls.append(None)):
        assert parts.output_projections(model)[0] is plain
    assert not calls
    adapted = families.with_lora(model)
    assert parts.output_projections(adapted)[0].get_base_layer() is plain
    assert parts.output_projections(adapted.unload())[0] is plain
    assert not refusals(model)
    alive = weakref.ref(plain)
    del model, adapted, plain
    gc.collect()
    assert alive() is None


def test_a_hybrid_keeps_its_layer_numbers(tokenizer, tmp_path):
    model = families.FAMILIES["lfm2"]()
    with pytest.raises(IclError, match=r"no head L2H0\. Its heads are L1H0 to L1H3, L3H0 to L3H3"):
        SharedPrefixLM(model, tokenizer=tokenizer, ablate="L2H0+L3H0")
    lm = SharedPrefixLM(model, tokenizer=tokenizer, ablate="induction:100")
    assert {head[:2] for head in lm.get_model_info()["ablated_heads"].split("+")} == {"L1", "L3"}
    dual_runs.run(model, tokenizer, tmp_path)
    results = analyse(tmp_path)
    by_layer = json.loads(dual_json(results))["datasets"]["sample"]["by_layer"]["simaou"]
    assert [layer for layer, value in enumerate(by_layer) if value] == [1, 3]
    assert [point.x for point in by_layer_figure("", results).plots[0].lines[0].points] == [1, 3]


def test_a_wrapper_that_is_no_causal_lm_by_name_loads_from_its_folder(tokenizer, tmp_path):
    model, pair = families.FAMILIES["mistral3"](), ("the film was", " good")
    lm = SharedPrefixLM(save(tmp_path, model, tokenizer), device="cpu", ablate="L1H2")
    with plain_heads.ablated(model, [(1, 2)]):
        expected = plain_dual.loglikelihood(model, *map(tokenizer.encode, pair))
    assert np.isclose(lm.loglikelihood(as_requests([pair]))[0][0], expected, atol=1e-3)
