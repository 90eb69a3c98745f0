import icl_tasks


@icl_tasks.variant("backwards", label="Backwards")
def backwards(demos, draw):
    """The demonstrations in reverse order."""
    return demos[::-1]
