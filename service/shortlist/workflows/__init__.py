"""Clients of a server that do a whole job: batches, evaluation and fitting."""
