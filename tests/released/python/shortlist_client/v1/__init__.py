"""Generated from proto/shortlist/v1 by `make proto`."""
