"""`shortlist review`: a local page on which a person settles the answers that are in doubt."""
