"""Results as pandas DataFrames: `icl_tasks.load` and `icl_tasks.run`."""
