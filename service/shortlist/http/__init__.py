"""The OpenAI-style door: a thin adapter onto the same pipeline."""
