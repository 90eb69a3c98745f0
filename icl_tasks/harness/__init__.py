"""The protocol as lm-eval tasks."""
