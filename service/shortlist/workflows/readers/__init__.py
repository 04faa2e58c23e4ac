"""The plain text of HTML, PDF and Word files. Each module needs the extra `documents`."""
