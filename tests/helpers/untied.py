"""Tiny models whose config ties an output layer that has values of its own, as Flan-T5's does."""

import torch
from transformers import T5Config, T5ForConditionalGeneration

from helpers.support import VOCABULARY, tiny_model


def untied(**overrides):
    return _with_own_output_layer(tiny_model(**overrides))


def untied_t5(vocab_size=VOCABULARY):
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1}
    config = T5Config(vocab_size=vocab_size, decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    return _with_own_output_layer(T5ForConditionalGeneration(config).eval())


def _with_own_output_layer(model):
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return model
