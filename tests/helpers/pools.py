"""Pools for the tests of selectors, and a tiny sentence encoder."""

from icl_tasks.data.example import Example
from icl_tasks.protocol.pool import Pool
from icl_tasks.protocol.selectors import SELECTORS

WORDS = ["a", "i", "cat", "dog", "sat", "ran", "red", "old", "mat", "far"]


def row(text):
    return Example(text, ("no", "yes"), "no")


def pool_with(texts, encoder=None):
    return Pool([row(text) for text in texts], "test", encoder)


def retrieved(selector, pool, query, k, seed=0):
    """The inputs that a selector chooses for a query, in the order shown."""
    return [pool[place].input for place in SELECTORS[selector].select(pool, row(query), k, seed)]


def save_encoder(folder, seed=0):
    """Saves a random BERT that knows `WORDS`. sentence-transformers takes its tokens' mean."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = BertModel(BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes))
    model.save_pretrained(folder)
    return str(folder)
