"""Weights and vocabulary, and the only calls into llama.cpp."""
