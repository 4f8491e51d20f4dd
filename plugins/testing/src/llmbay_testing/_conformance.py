"""Hold a backend to the rules that the kernel and middleware rely on. It needs no test runner."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from llmbay import LLMError

from ._checks import FOR_ANY, WITH_A_SCRIPT, WITH_A_SERVER, Check
from ._model import ScriptedModel
from ._script import Answer
from ._trial import Backend, Nonconformance, Trial

_WAITS_IN_A_CHECK = 4


class Conformance:
    """The checks that apply to one backend. `plugin()` makes it, and `model` is `route/model-id`.

    A backend that speaks HTTP gives `settings_for(url)`, the settings that point its route at a
    scripted server; any other may give plain `settings`. For a protocol that the server does not
    know, `encode(answer)` returns one chunk of the body for each delta, then the ending.
    `timeout` is how many seconds anything may take that should happen at once.
    """

    def __init__(
        self,
        plugin: Callable[[], object],
        model: str,
        *,
        settings: Mapping[str, Any] | None = None,
        settings_for: Callable[[str], Mapping[str, Any]] | None = None,
        encode: Callable[[Answer], list[bytes]] | None = None,
        timeout: float = 10,
    ) -> None:
        if settings and settings_for:
            raise ValueError("Pass settings or settings_for, not both.")
        if encode and not settings_for:
            raise ValueError("encode needs settings_for, to point the route at the server.")
        self._backend = Backend(plugin, model, settings or {}, settings_for, encode, timeout)
        checks = FOR_ANY
        if settings_for:
            checks = FOR_ANY + WITH_A_SCRIPT + WITH_A_SERVER
        elif isinstance(plugin, type) and issubclass(plugin, ScriptedModel):
            checks = FOR_ANY + WITH_A_SCRIPT
        self._checks = {check.__name__: check for check in checks}

    @property
    def checks(self) -> list[str]:
        """The names to pass to `run`. Leave out `reasoning`, say, if the backend has none."""
        return list(self._checks)

    def run(self, *names: str) -> None:
        """Run the named checks, or all. The first to fail raises `Nonconformance`."""
        if unknown := [name for name in names if name not in self._checks]:
            raise ValueError(f"{unknown[0]!r} is not among: {', '.join(self._checks)}.")
        for name in names or self._checks:
            try:
                with Trial(self._backend) as trial:
                    asyncio.run(self._run(self._checks[name], trial))
            except Nonconformance as failure:
                raise Nonconformance(f"{name}: {failure}") from failure.__cause__
            except LLMError as error:
                message = f"{name}: a sound call failed with {error.code}: {error}"
                raise Nonconformance(message) from error
            except TimeoutError as error:
                raise Nonconformance(f"{name}: the backend did not end the call") from error

    async def _run(self, check: Check, trial: Trial) -> None:
        async with trial.kernel, asyncio.timeout(_WAITS_IN_A_CHECK * self._backend.timeout):
            if self._backend.settings_for and check in FOR_ANY:
                trial.play(Answer(["One, ", "two."]))
            await check(trial)
