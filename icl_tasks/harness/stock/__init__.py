"""The harness's own tasks as datasets: finding one, loading it, and asking it for prompts."""
