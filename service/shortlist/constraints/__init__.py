"""Two halves for each kind of constraint: a mask to decode under, and a verdict on the text."""
