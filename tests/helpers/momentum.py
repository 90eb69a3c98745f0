"""Momentum models whose sum is hard to get right by luck."""

from model_adapters.moattn import with_momentum


def twin_of(plain, eta):
    """Adds momentum. Learned decays are spread out, so that some remember hundreds of tokens."""
    twin = with_momentum(plain, eta)
    for name, weight in twin.named_parameters():
        if name.endswith("decay_logits"):
            weight.data = 10 * weight.data + 1
    return twin
