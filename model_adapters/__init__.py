"""Model back ends for lm-evaluation-harness.

They reach into the models of transformers, and on a release that pip would not have installed they
can be wrong without an error. On 5.19, cached momentum is off by several nats, because the cache
has another name there. So such a release is refused.
"""

import transformers
from packaging.specifiers import SpecifierSet

from icl_tasks.errors import IclError

SUPPORTED_TRANSFORMERS = ">=5.25,<6"

if not SpecifierSet(SUPPORTED_TRANSFORMERS).contains(transformers.__version__, prereleases=True):
    raise IclError(
        "The back ends of icl-tasks could give wrong scores on transformers "
        f"{transformers.__version__}. Install 'transformers{SUPPORTED_TRANSFORMERS}'. If another "
        "package needs this release, as SGLang does, run that as a server in an environment of its "
        "own (docs/back-ends.md)."
    )
