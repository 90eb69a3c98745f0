"""Refuses a release of transformers that pip would not have installed with this package.

The back ends reach into its models, and on another release they can be wrong without an error.
On 5.19, cached momentum is off by several nats, because the cache has another name there.
"""

import transformers
from packaging.specifiers import SpecifierSet

from icl_tasks.errors import IclError

SUPPORTED_TRANSFORMERS = ">=5.25,<6"


def check_transformers() -> None:
    found = transformers.__version__
    if not SpecifierSet(SUPPORTED_TRANSFORMERS).contains(found, prereleases=True):
        raise IclError(
            f"hf-icl, metaicl and moattn could give wrong scores on transformers {found}. Install "
            f"'transformers{SUPPORTED_TRANSFORMERS}'. If another package needs this release, as "
            "SGLang does, run that as a server in an environment of its own (docs/back-ends.md)."
        )
