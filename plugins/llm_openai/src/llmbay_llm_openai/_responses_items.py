"""Tell which item of a Responses answer an event is about, however its server names them."""

import io
from typing import Any


class Item:
    def __init__(self, kind: str, number: int, index: int | None, item_id: str | None) -> None:
        self.kind, self.number, self.index, self.id = kind, number, index, item_id
        self.streamed = io.StringIO()
        self.call_id: str | None = None
        self.done = self.has_arguments = self.is_commentary = False

    @property
    def awaits_arguments(self) -> bool:
        told = self.done or self.has_arguments or self.streamed.tell()
        return self.kind == "function_call" and not told


class Items:
    def __init__(self) -> None:
        self.in_order: list[Item] = []
        self.by_key: dict[int | str | None, Item] = {}

    def find(
        self, kind: str, index: int | None, item_id: str | None, opening: bool = False
    ) -> Item | None:
        """Servers leave out the index, or change the id from one event to the next."""
        item = self.by_key.get(index if index is not None else item_id)
        if item is None and index is None and not opening:
            item = next((i for i in reversed(self.in_order) if i.kind == kind and not i.done), None)
        return item if item and item.kind == kind else None

    def find_described(
        self, fields: dict[str, Any], index: int | None, opening: bool
    ) -> Item | None:
        """Some servers give every item the same index, so another id there is another item."""
        item_id, call_id = id_in(fields), fields.get("call_id")
        if (item := self.find(fields["type"], index, item_id, opening)) is None:
            return None
        another_call = call_id and item.call_id and call_id != item.call_id
        if opening:
            another = another_call or (item.done and (item_id is None or item_id != item.id))
        else:
            another = another_call and item.done and (index or 0) >= 0
        return None if another else item

    def add(self, kind: str, index: int | None, item_id: str | None) -> Item:
        item = Item(kind, len(self.in_order), index, item_id)
        self.in_order.append(item)
        self.by_key |= {key: item for key in (index, item_id) if key is not None}
        return item


def id_in(fields: dict[str, Any]) -> str | None:
    return fields.get("id") or fields.get("call_id")
