"""Sign in to AWS, Azure and Google Cloud, for routes that have `auth:`."""

from ._plugin import CloudAuth

__all__ = ["CloudAuth"]
