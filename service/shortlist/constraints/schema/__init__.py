"""JSON Schema: the mask enforces what it can, and the verdict enforces everything."""
