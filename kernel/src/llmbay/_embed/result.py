"""What `embed` gives back."""

from array import array

from .._core.results import Result

type Vector = "array[float]"


class Embeddings(Result, frozen=True):
    """What `embed` gives back."""

    vectors: list[Vector]
    """An `array("f")` for each text, in order. A backend may give any sequences of numbers."""

    @property
    def dimensions(self) -> int:
        """The length of each vector."""
        return len(self.vectors[0]) if self.vectors else 0

    def __repr__(self) -> str:
        shape = f"{len(self.vectors)} x {self.dimensions}"
        return f"Embeddings({shape}, model={self.model!r}, usage={self.usage!r})"
