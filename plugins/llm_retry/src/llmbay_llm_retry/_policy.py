"""How often and how long to retry."""

import random
from typing import Any, Literal

from pydantic import Field, field_validator

from llmbay import Settings


class RetryPolicy(Settings):
    """Times are in seconds. `unlimited` lifts `max_retries` or `deadline`."""

    max_retries: int | None = Field(default=5, ge=0)
    """How often a call is tried again."""
    initial_delay: float = Field(default=0.5, ge=0)
    """The first wait. It doubles with each retry, less up to a quarter at random."""
    max_delay: float = Field(default=30, ge=0)
    """The most that the wait doubles to."""
    deadline: float | None = Field(default=300, ge=0)
    """No retry starts later than this after the first failure."""

    @field_validator(
        "max_retries",
        "deadline",
        mode="before",
        json_schema_input_type=float | Literal["unlimited"],
    )
    @classmethod
    def _unlimited(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("expected a number, or the word unlimited")
        return None if value == "unlimited" else value

    def backoff(self, retry_number: int) -> float:
        doubled: float = self.initial_delay * 2 ** min(retry_number - 1, 64)
        return min(doubled, self.max_delay) * random.uniform(0.75, 1)

    def budget(self, route: str) -> str:
        """A changed policy is the operator's decision, so it starts a new budget."""
        return f"{route} {self.max_retries} {self.initial_delay} {self.max_delay} {self.deadline}"
