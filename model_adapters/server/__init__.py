"""`--model server-icl`: scoring and generation on a vLLM or SGLang server."""
