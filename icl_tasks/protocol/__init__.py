"""The experiment of Min et al. 2022 (arXiv:2202.12837). Imports neither torch nor lm-eval."""
