"""The Models page, on which whoever holds the admin key sees and changes routes and keys."""

from ._paths import Page

__all__ = ["Page"]
