"""Our own CPU kernels. The C is in native/, and docs/kernels.md explains it."""
