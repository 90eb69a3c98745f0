"""`icl-eval search`: looks for a good prompt on pool rows, and judges it on the evaluation set."""
