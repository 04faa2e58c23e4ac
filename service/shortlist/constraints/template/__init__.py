"""Literal text with named slots."""
