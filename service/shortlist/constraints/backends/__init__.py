"""The libraries that compute masks, and the translation into their notations."""
