"""vLLM's server log."""
