"""From a reference to a GGUF file on this machine: find it, download it or convert it."""
