"""One request's path: admit, validate, prepare, run, verify, select."""
