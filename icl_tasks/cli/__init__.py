"""The `icl-eval` command: argument parsing and printing."""
