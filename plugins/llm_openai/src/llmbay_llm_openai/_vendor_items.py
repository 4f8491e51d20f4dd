"""Tell what the items of OpenAI's own tools mean for an answer, which keeps them as opaque."""

from typing import Any


class VendorItems:
    def __init__(self) -> None:
        self.waiting: set[str] = set()
        """The calls that the server has left for the program to answer."""
        self._has_image = False

    def note(self, item: dict[str, Any]) -> None:
        kind, call_id = item["type"], item.get("call_id")
        if kind.endswith("_approval_request"):
            self.waiting.add(item.get("id", kind))
        elif call_id and kind.endswith("_call") and item.get("execution") != "server":
            self.waiting.add(call_id)
        elif call_id:
            self.waiting.discard(call_id)  # The server ran it, and this is its output.
        self._has_image |= kind == "image_generation_call" and bool(item.get("result"))

    @property
    def are_the_answer(self) -> bool:
        """Whether the model had no need to write any text."""
        return self._has_image or bool(self.waiting)
