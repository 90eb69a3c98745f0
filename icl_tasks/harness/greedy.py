"""Tells which of transformers' settings of generation make it other than greedy search."""

from collections.abc import Mapping
from typing import Any

_HARMLESS = frozenset(
    {
        *("until", "max_gen_toks", "max_length", "max_new_tokens", "eos_token_id"),  # they end it
        *("temperature", "top_k", "top_p", "top_h", "min_p", "typical_p"),  # for sampling only
        *("epsilon_cutoff", "eta_cutoff", "length_penalty", "early_stopping"),  # or for beams
        *("bos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache"),
        *("transformers_version", "_from_model_config"),
    }
)
"""Settings that may have any value."""

_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "do_sample": (False,),
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "repetition_penalty": (1.0,),
    "no_repeat_ngram_size": (0,),
    "min_length": (0,),
    "min_new_tokens": (0,),
    "output_attentions": (False,),
    "output_hidden_states": (False,),
    "cache_implementation": ("dynamic", "static", "hybrid"),
}
"""The values, beside None, at which other settings leave greedy search as it is."""


def beyond_greedy(settings: Mapping[str, Any]) -> list[str]:
    """Names the settings that ask for more than greedy search."""
    return [
        name
        for name, value in settings.items()
        if name not in _HARMLESS and value is not None and value not in _NEUTRAL.get(name, ())
    ]


def to_turn_off(settings: Mapping[str, Any], encoder_decoder: bool) -> list[str]:
    """Names all in a model's own `generation_config` that would change a greedy reply."""
    names = [*beyond_greedy(settings), *settings.keys() & {"max_new_tokens"}]
    kept = {"do_sample", "repetition_penalty"}  # each request overrules these
    # A decoder's first token can be part of its input, as the language is for mBART.
    kept |= {"forced_bos_token_id"} if encoder_decoder else set()
    return [name for name in names if name not in kept]
