"""The one reader and writer of tables (CSV, TSV, JSON Lines and xlsx) for all workflows."""
