"""One request's path: admit, validate, prompt, generate, judge, select."""
