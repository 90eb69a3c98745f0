"""An architecture that transformers does not have, with `quirk`s whose parts only look right."""

import torch
from torch import nn
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.masking_utils import create_sliding_window_causal_mask
from transformers.modeling_outputs import CausalLMOutput
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

WIDTH, SIZE = 32, 6


class TowerConfig(PreTrainedConfig):
    model_type = "tower"
    vocab_size, hidden_size, max_position_embeddings, sliding_window = 1000, WIDTH, 1024, 60
    num_hidden_layers, num_attention_heads, quirk = 3, 4, None
    num_attention_heads_per_layer = (4, 2, 5)


def _weigh(module, query, key, value, mask, **_):
    scores = query @ key.mT * SIZE**-0.5
    scores = scores.abs() if module.config.quirk == "other scores" else scores
    weights = (scores + mask).softmax(-1)
    return (weights @ value).transpose(1, 2), weights


class Look(nn.Module):
    """One matrix makes values, a gate, queries and keys, in that order."""

    def __init__(self, config, heads):
        super().__init__()
        self.config = config
        self.gather = nn.Linear(heads * SIZE, WIDTH)
        self.spread = nn.Linear(WIDTH, 4 * heads * SIZE)

    def forward(self, states, mask):
        quirk, fused = self.config.quirk, self.spread(states).unflatten(-1, (4, -1, SIZE))
        value, gate, query, key = fused.permute(2, 0, 3, 1, 4)
        query = query + key if quirk == "keys in queries" else query
        kernel = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, _weigh)
        heads, weights = kernel(self, query, key, value, mask)
        heads = heads * gate.transpose(1, 2).sigmoid()
        heads = {"interleaved": heads.mT, "reversed": heads.flip(2)}.get(quirk, heads)
        output = self.gather(heads.flatten(2))
        if quirk == "residual in attention":
            output += states
        return output, weights


class Think(nn.Linear):
    def forward(self, states):
        output = super().forward(states).tanh()
        return output.cumsum(1) if self.quirk == "mixes tokens" else output


class Floor(nn.Module):
    def __init__(self, config, heads):
        super().__init__()
        self.level, self.look = nn.LayerNorm(WIDTH), Look(config, heads)
        self.think, self.quirk = Think(WIDTH, WIDTH), config.quirk
        self.think.quirk = config.quirk

    def forward(self, *, states, mask):
        states = states + self.look(self.level(states), mask)[0]
        update = self.think(states)
        return (update, states) if self.quirk == "residual apart" else (states + update, None)


class Tower(PreTrainedModel, GenerationMixin):
    config: TowerConfig
    _supports_attention_backend = True

    def __init__(self, config):
        super().__init__(config)
        self.tables = nn.ModuleList(nn.Embedding(1024, WIDTH) for _ in range(2))
        self.floors = nn.ModuleList(Floor(config, n) for n in config.num_attention_heads_per_layer)
        self.roof, self.say = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, config.vocab_size)
        self.post_init()

    def get_input_embeddings(self):
        return self.tables[0]

    def get_output_embeddings(self):
        return self.say

    def forward(self, input_ids, attention_mask=None, position_ids=None, **_):
        if position_ids is None:
            position_ids = torch.arange(input_ids.shape[1], device=input_ids.device)[None]
        states = self.tables[0](input_ids) + self.tables[1](position_ids)
        mask = create_sliding_window_causal_mask(self.config, states, attention_mask, None)
        outputs = []
        for floor in self.floors:
            states, rest = floor(states=states, mask=mask)
            outputs.append(states := states if rest is None else states + rest)
        states = sum(outputs) if self.config.quirk == "reads every block" else states
        return CausalLMOutput(logits=3 * (self.say(self.roof(states)) / 4).tanh())


def tower(quirk=None):
    torch.manual_seed(0)
    model = Tower(TowerConfig(quirk=quirk, attn_implementation="eager"))
    for weight in (weight for weight in model.parameters() if weight.ndim > 1):
        nn.init.normal_(weight, std=0.3)
    return model.eval()
