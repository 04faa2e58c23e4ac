"""Scores the valid candidates of a call, and ranks them. `scorer.py` has the protocol."""
