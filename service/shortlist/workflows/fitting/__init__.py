"""`shortlist fit`: trains a reader and a ranker from labels, and makes a task. It needs SciPy."""
