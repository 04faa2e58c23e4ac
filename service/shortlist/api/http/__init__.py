"""The HTTP front end, which serves OpenAI's chat, completions and Responses routes."""
