from typing import Annotated

import pytest
from pydantic import Field

from llmbay import Tool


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
