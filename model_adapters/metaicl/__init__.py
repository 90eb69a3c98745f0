"""`--model metaicl`: the MetaICL checkpoints on `hf-icl`'s engine."""

from model_adapters.metaicl.model import MetaIclLM

__all__ = ["MetaIclLM"]
