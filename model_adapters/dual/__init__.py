"""What the `icl_dual_*` tasks need of a back end: finetuning, and a log of activations."""
