"""Pure functions from finished candidates to a ranking."""
