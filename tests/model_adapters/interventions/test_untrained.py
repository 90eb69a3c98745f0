import pytest
import torch

from helpers import families
from helpers.dual_runs import weights
from helpers.support import tiny_model
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM


@pytest.mark.parametrize(
    "architecture", [name for name in families.FAMILIES if name not in ("lora", "tower")]
)
def test_an_untrained_model_keeps_nothing_and_is_always_the_same(architecture, tokenizer, tmp_path):
    found = []
    for seed in (1, 2):
        model = families.FAMILIES[architecture]()
        for weight in model.state_dict().values():
            weight += seed
        model.save_pretrained(tmp_path / str(seed))
        lm = SharedPrefixLM(
            str(tmp_path / str(seed)), tokenizer=tokenizer, device="cpu", untrained=True
        )
        found.append(weights(lm.model))
    assert all(torch.equal(weight, found[1][name]) for name, weight in found[0].items())
    assert lm.model.get_input_embeddings().weight.std().item() == pytest.approx(0.02, rel=0.05)
    assert lm.get_model_info()["untrained"]


def test_a_loaded_model_is_never_made_untrained(tokenizer):
    with pytest.raises(IclError, match="overwrites the weights"):
        SharedPrefixLM(tiny_model(), tokenizer=tokenizer, untrained=True)
