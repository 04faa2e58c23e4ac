"""Constraints. Each kind gives a mask to decode under, and a verdict on the finished text."""
