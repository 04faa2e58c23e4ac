"""The `shortlist` command: flags and printing."""

import os

# Before gRPC is imported: it would print its own version of each error that we report.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# The only children are started with exec, and gRPC's fork handlers would stall calls for them.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
