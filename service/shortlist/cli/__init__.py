"""The `shortlist` command: flags and printing."""

import os

# Set before gRPC is imported, or gRPC would print its own version of each error that we report.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# gRPC's fork handlers would stall calls, and are needless: every child process starts with exec.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
