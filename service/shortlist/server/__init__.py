"""The server's settings, wiring, listeners and lifecycle."""
