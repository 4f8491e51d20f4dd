"""Tell what the items of OpenAI's own tools mean for an answer, which keeps them as opaque."""

from typing import Any

from msgspec.structs import replace

from llmbay import Usage


class VendorItems:
    def __init__(self) -> None:
        self._web_searches = self._file_searches = 0
        self.waiting: set[str] = set()
        """The calls that the server has left for the program to answer."""
        self._has_image = False

    def added_to(self, usage: Usage | None) -> Usage | None:
        """Searches are billed, and the server's counts leave them out."""
        if usage is None or not (self._web_searches or self._file_searches):
            return usage
        return replace(usage, web_searches=self._web_searches, file_searches=self._file_searches)

    def note(self, item: dict[str, Any]) -> None:
        match item:
            case {"type": "web_search_call", "action": {"type": "open_page" | "find_in_page"}}:
                pass  # Reading what a search has found costs only tokens.
            case {"type": "web_search_call"}:
                self._web_searches += 1
            case {"type": "file_search_call"}:
                self._file_searches += 1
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
