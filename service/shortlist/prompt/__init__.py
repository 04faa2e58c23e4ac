"""From a conversation to tokens, in the model's own format."""
