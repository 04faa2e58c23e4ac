"""Runs what a caller can make slow or fatal in another process, under caps on time and memory."""
