"""What a call runs on: its admission, the served model, and the context for its jobs."""
