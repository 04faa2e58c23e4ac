"""The reader: linear models, trained by `shortlist fit`, that propose answers without sampling.

Serving and fitting share this code, and it needs NumPy alone. Users store the weights, so a change
to what any input means needs a new READER_VERSION beside the old.
"""
