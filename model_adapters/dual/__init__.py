"""Runs the `icl_dual_*` tasks: chooses a learning rate, finetunes, scores and writes the log."""
