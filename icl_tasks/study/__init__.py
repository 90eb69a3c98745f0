"""Running many tasks, stored results, reports and the CI gate."""

import icl_tasks.moved  # noqa: F401 (some modules were released under this package)
