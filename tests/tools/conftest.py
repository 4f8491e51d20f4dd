import pytest

from kernel_fixtures import kernel, make, model  # noqa: F401
from llmbay import to_tools


@pytest.fixture
def called(kernel, model):  # noqa: F811
    def called(tool, arguments, name=None):
        model.answers(calls=[(name or to_tools([tool])[0].name, arguments)])
        return kernel.complete("Go", tools=[tool]).tool_calls[0]

    return called
