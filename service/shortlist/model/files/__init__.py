"""Turns a model reference into a local GGUF file, by finding, downloading or converting it."""
