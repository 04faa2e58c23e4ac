"""Measurements through real sockets. Run each as `python -m benchmarks.NAME`."""
