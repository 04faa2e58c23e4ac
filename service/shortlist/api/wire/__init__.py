"""Protobuf to plain types and back, for both front ends."""
