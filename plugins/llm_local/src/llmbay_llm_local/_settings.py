"""The `local` section."""

from typing import Literal, NoReturn

from pydantic import Field, field_validator

from llmbay import RouteSettings


class LocalRoute(RouteSettings):
    device: str = Field(default="auto", pattern=r"^[a-z]+(:\d+)?$")
    """The device as torch names it. `auto` is the accelerator if there is one, else the CPU."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is the type in which the weights were saved."""

    @field_validator("base_url", "api_key_env", "endpoints", mode="before")
    @classmethod
    def _no_server(cls, value: object) -> NoReturn:
        raise ValueError(
            "a local model runs in this process, with no URL or key; "
            "for a server on this machine, add a route under openai.routes"
        )


class LocalSettings(LocalRoute):
    routes: dict[str, LocalRoute] = Field(default_factory=dict)
    """Further routes, by name. Each keeps a model of its own in memory."""
