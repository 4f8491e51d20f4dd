"""The one exception of this package. A row's own failure is a result, and is not raised."""


class BatchError(Exception):
    """The batch cannot start or go on. Finished rows are still in the output."""


class NoModelError(BatchError):
    """A row names no model, and neither do the batch and the settings."""
