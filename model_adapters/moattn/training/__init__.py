"""`icl-eval train`: a plain model and its momentum twins. `study` is the way in."""
