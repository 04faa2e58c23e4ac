"""Grows every request's candidates on one thread, one batched step at a time."""
