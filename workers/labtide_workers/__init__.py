"""The work that the scheduler hands out: planning experiments, and asking an LLM for advice."""
