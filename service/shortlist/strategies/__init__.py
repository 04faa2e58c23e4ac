"""The ways in which a call comes by its candidates. `run.py` picks one for each request."""
