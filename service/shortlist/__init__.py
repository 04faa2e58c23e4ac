"""The Shortlist server. Its modules are private: programs use `shortlist_client` or the RPCs."""

__version__ = "0.1.0"
