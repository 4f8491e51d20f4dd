"""The exceptions of this package. A row's own failure is a result, and is not raised."""

from pathlib import Path


class BatchError(Exception):
    """The batch cannot start or go on. Finished rows are still in the output."""


class NoModelError(BatchError):
    """A row names no model, and neither do the batch and the settings."""


def other_format(path: Path, kind: str) -> BatchError:
    return BatchError(
        f"{path} is {kind}, which a batch does not read. Unpack or export it to one of "
        ".csv, .tsv, .xlsx, .jsonl and .json."
    )
