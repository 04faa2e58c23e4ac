"""Runs every job's candidates on one thread, one batched decode step at a time."""
