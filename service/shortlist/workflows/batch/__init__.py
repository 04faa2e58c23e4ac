"""One call for each item of a file, with the records in order."""
