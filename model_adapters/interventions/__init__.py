"""Changes and probes of a model, as `with` blocks that stack.

One that holds for every token, such as `finetuned` or `ablated`, goes around the scoring. One that
must know which token is in which row, such as `Recorder`, is an `Intervention`, which the engine
enters around each pass. One that belongs to a single request is a `Patch`.
"""
