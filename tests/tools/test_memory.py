"""What a kernel remembers of tools and types is never another user's, and dies with it."""

import gc
import pickle
import weakref
from dataclasses import dataclass, field
from functools import partial

import pydantic
import pytest

from llmbay import Kernel, Tool, to_tools


@dataclass(frozen=True)
class Account:
    user: str = field(compare=False)
    __name__ = "balance"

    def __call__(self) -> str:
        return self.user

    def balance(self) -> str:
        return self.user


@pytest.mark.parametrize("as_tool", [lambda account: account, lambda account: account.balance])
def test_callables_that_compare_equal_are_not_taken_for_each_other(kernel, as_tool):
    accounts = [Account("Bob"), Account("Alice")] * 2
    tools = [to_tools([as_tool(account)], kernel.host)[0] for account in accounts]
    assert [tool.function() for tool in tools] == ["Bob", "Alice"] * 2


def test_what_one_caller_sets_on_a_tool_reaches_nobody_else(kernel):
    described = {"name": "balance", "description": "Theirs."}
    (mine,) = to_tools([described], kernel.host)
    mine.function, mine.description = print, "Mine."
    mine.memo["encoded"] = "Mine."
    (theirs,) = to_tools([described], kernel.host)
    assert (theirs.function, theirs.description, theirs.memo) == (None, "Theirs.", {})


class Upload:
    def search(self, word: str) -> int:
        return 0


def closure_over(upload):
    def search(word: str) -> int:
        return upload.search(word)

    return search


@pytest.mark.parametrize(
    "as_tool", [closure_over, lambda upload: upload.search, lambda u: partial(Upload.search, u)]
)
def test_what_a_tool_holds_is_freed_while_the_kernel_lives(scripted_server, as_tool):
    with Kernel({"openai": {"routes": {"r": {"base_url": scripted_server.url}}}}) as kernel:
        upload = Upload()
        kernel.complete("Hi", model="r/m", tools=[as_tool(upload)])
        held = weakref.ref(upload)
        del upload
        kernel.run(kernel.aio.status())  # the loop has let go of the call by now
        gc.collect()
        assert held() is None


def test_a_closed_kernel_holds_no_output_type(scripted_server):
    scripted_server.answers("{}")
    kind = pydantic.create_model("Private")
    with Kernel({"openai": {"routes": {"r": {"base_url": scripted_server.url}}}}) as kernel:
        kernel.complete("Hi", model="r/m", output=kind)
    held = weakref.ref(kind)
    del kind
    gc.collect()
    assert held() is None


def test_a_pickled_tool_keeps_its_written_schema_beside_its_function():
    schema = {"type": "object", "properties": {"word": {"enum": ["fig"]}}}
    tool = Tool("search", parameters=schema)
    tool.function = Upload.search
    copy = pickle.loads(pickle.dumps(tool))
    assert (copy.parameters, copy.function) == (schema, Upload.search)
