"""Calls to tools, in a model's own notation: their mask, and how they are read."""
