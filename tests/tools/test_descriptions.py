from typing import Annotated
lazy from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from llmbay import Kernel, LLMError, Tool, ToolCall

type Cents = Annotated[int, "In cents"]


def descriptions(function):
    fields = Tool.from_function(function, name="f").parameters["properties"]
    return [field.get("description") for field in fields.values()]


@pytest.mark.parametrize(
    "docstring",
    [
        "Moor.\n\nArgs:\n    berth (str): A letter.\n    gone: No more.\n\nReturns:\n    Nothing.",
        "Moor.\n\nParameters\n----------\nberth : str\n    A letter.\n",
        "Moor.\n\n:param berth: A letter.\n:returns: Nothing.",
        "\n    Args:\n        berth: A letter.\n    ",
    ],
)
def test_a_docstring_of_any_style_describes_parameters(docstring):
    class Moor:
        def __call__(self, berth: str, hours: int): ...

    Moor.__call__.__doc__ = docstring
    assert descriptions(Moor()) == ["A letter.", None]


def test_a_field_outranks_annotated_text_which_outranks_the_docstring():
    def moor(
        a: Annotated[int, Field(description="Field"), "Text"],
        b: Annotated[int, "Text", Field(ge=1)],
        c: Annotated[int, "Text"] | None = None,
        d: Annotated[int, "Text"] = Field(1, description="Field"),
    ):
        """Moor.

        Args:
            a: Docstring
            b: Docstring
        """

    assert descriptions(moor) == ["Field", "Text", "Text", "Field"]


def ship[N: int](boxes: list["Box"], order: UUID, price: Cents, count: "N"): ...  # noqa: UP037


class Box(BaseModel):
    weight: int


def test_types_may_be_quoted_defined_later_lazy_aliased_or_generic():
    order = "12345678-1234-1234-1234-123456789012"
    written = f'{{"boxes": [{{"weight": 2}}], "order": "{order}", "price": 5, "count": 1}}'
    bound = Tool.from_function(ship).bind(ToolCall("1", "ship", written))
    assert bound == {"boxes": [Box(weight=2)], "order": UUID(order), "price": 5, "count": 1}
    assert descriptions(ship) == [None, None, "In cents", None]


def test_a_type_that_is_not_defined_is_named():
    class Crate(BaseModel):
        lid: Missing  # noqa: F821

    def pack(lids: list[Missing]): ...  # noqa: F821
    def stack(crate: Crate): ...

    for options in ({"tools": [pack]}, {"tools": [stack]}, {"output": Crate}):
        with Kernel(discover=False) as kernel, pytest.raises(LLMError, match="'Missing' is not"):
            kernel.complete("Go", model="a/b", **options)
