"""Model back ends for lm-evaluation-harness."""

from model_adapters.versions import check_transformers

check_transformers()
