"""Running many tasks, stored results, reports and the CI gate."""
