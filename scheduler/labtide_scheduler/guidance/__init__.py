"""The scheduler's dealings with an LLM. None of it holds up a dispatch beyond `llm.wait`."""
