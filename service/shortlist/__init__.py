"""The Shortlist server. Its modules are private: programs use `shortlist_client` or the RPCs."""

from importlib.metadata import version

__version__ = version("shortlist")
