"""The gate of `icl-eval check`: results become checks, each gets a status, and those a summary."""
