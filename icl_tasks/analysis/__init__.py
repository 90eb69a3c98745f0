"""Statistics from predictions and logs alone, with no torch and no lm-eval."""
