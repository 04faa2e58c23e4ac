"""Clients of a server that work through a file of items: `batch`, `eval` and `fit`."""
