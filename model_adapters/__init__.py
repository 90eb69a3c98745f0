"""Model back ends for lm-evaluation-harness."""
