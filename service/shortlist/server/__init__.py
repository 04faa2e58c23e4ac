"""A server from its settings to its end. Nothing else wires real parts together."""
