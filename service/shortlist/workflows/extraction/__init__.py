"""`shortlist extract`: its files, its records, its spreadsheet and its page."""
