"""What the tests and the benchmarks share: servers, model files, prompts and traffic."""
