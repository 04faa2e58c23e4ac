"""Measures a task on labelled items, and fits a ranker to them."""
