"""Reads and writes tables, as CSV, TSV, JSON Lines and xlsx, for batches, labels and examples."""
