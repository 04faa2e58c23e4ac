"""Weights, vocabulary and chat template, and the only calls into llama.cpp."""
