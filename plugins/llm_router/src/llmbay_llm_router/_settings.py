"""The `router` section: for each task, what it needs and which models may serve it."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from llmbay import Settings

PREFIX = "task/"


def _a_model(model: str) -> str:
    if model.startswith(PREFIX):
        raise ValueError("a task cannot list another task; list its models")
    if not re.fullmatch(r"[^/\s,]+/[^,]+", model):
        raise ValueError("expected route/model-id, one for each item of the list")
    return model


class Task(Settings):
    """A list of models that `model="task/NAME"` chooses from."""

    models: tuple[Annotated[str, AfterValidator(_a_model)], ...]
    """`route/model-id`, best first."""
    needs: tuple[Literal["tools", "images", "documents", "schema", "effort"], ...] = ()
    """What every call needs of a model. `effort` means that it can reason."""
    window: PositiveInt | None = None
    """The smallest context window that will do."""

    @field_validator("models", "needs", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("models")
    @classmethod
    def _at_least_one(cls, models: tuple[str, ...]) -> tuple[str, ...]:
        if not models:
            raise ValueError("list at least one route/model-id")
        return tuple(dict.fromkeys(models))


class RouterSettings(Settings):
    tasks: dict[str, Task] = Field(default_factory=dict)
    """The tasks, by name."""
