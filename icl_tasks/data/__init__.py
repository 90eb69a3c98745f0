"""From a dataset description to examples."""
