"""Model back ends for lm-evaluation-harness."""

import icl_tasks.moved  # noqa: F401 (some modules were released under this package)
from model_adapters.versions import check_transformers

check_transformers()
