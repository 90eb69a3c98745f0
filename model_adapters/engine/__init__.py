"""Scores token sequences on a transformers model, computing what they share once.

It knows nothing of lm-eval, of texts or of tasks.
"""
