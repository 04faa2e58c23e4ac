"""The OpenAI-style front end: a thin adapter onto the same pipeline."""
