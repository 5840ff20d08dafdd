"""Asks an LLM where to look next, and takes its reply as data alone."""
