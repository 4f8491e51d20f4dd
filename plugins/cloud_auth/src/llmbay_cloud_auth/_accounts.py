"""Turn a route's `auth:` into a credential for the account that the environment names now."""

import importlib.util
import os
import re
from collections.abc import AsyncGenerator

import httpx

from llmbay import Credential, LLMError, Route, Secret

from ._aws import AWS
from ._cloud import Cloud, Token
from ._entra import ENTRA
from ._google import GOOGLE
from ._tokens import Tokens

_CLOUDS = {"auth:aws": AWS, "auth:entra": ENTRA, "auth:google": GOOGLE}
_LONGEST_REASON = 1500  # characters


class Accounts:
    def __init__(self) -> None:
        self._accounts: dict[str, _Account] = {}

    def is_on_its_cloud(self, route: Route) -> bool:
        hosts = _CLOUDS[str(route.api_key_env)].hosts
        return bool(re.fullmatch(f"https://(?:{hosts})", route.origin or ""))

    def credential(self, route: Route) -> Credential:
        """It is unbound, so the kernel holds back another account while settings stand refused."""
        name = str(route.api_key_env)
        cloud = _CLOUDS[name]
        if cloud.key_variable and (key := os.environ.get(cloud.key_variable, "").strip()):
            return Credential(key)
        account = self._accounts.get(name)
        if account is None or account.is_outdated:
            _require_library(cloud, route)
            account = self._accounts[name] = _Account(name, cloud)
        signer = _Signer(account.tokens, route)
        return Credential("", identity=account.identity, auth=signer, rejected=signer.rejected)


class _Account:
    def __init__(self, name: str, cloud: Cloud) -> None:
        self._cloud = cloud
        variables = (*cloud.account_variables, *cloud.secret_variables)
        self._environment = {variable: os.environ.get(variable) for variable in variables}
        self.identity = repr([name, *map(self._environment.get, cloud.account_variables)])
        self.tokens = Tokens(self._fetch)

    @property
    def is_outdated(self) -> bool:
        return any(os.environ.get(name) != was for name, was in self._environment.items())

    def _fetch(self) -> Token:
        if self.is_outdated:  # The library would sign in as somebody else.
            raise LLMError(
                "The variables that say who signs in have changed. Nothing was sent. If the "
                "route's settings stand refused, mend them.",
                code="missing_credential",
                retryable=True,
            )
        try:
            return self._cloud.fetch()
        except Exception as error:
            reason, may_pass = f"{type(error).__name__}: {error}", _may_pass(error)
        # This is raised out here, because the library's error holds its request.
        for name, value in self._environment.items():
            # A key that was pasted where its file's path belongs is quoted by the library.
            if value and (name in self._cloud.secret_variables or "{" in value):
                reason = Secret(value).redact(reason)
        raise LLMError(
            f"Signing in failed, so nothing was sent. {self._cloud.advice} {self._cloud.library} "
            f"said: {' '.join(reason.split())[:_LONGEST_REASON]}",
            code="connection" if may_pass else "missing_credential",
        )


class _Signer(httpx.Auth):
    """Signs one attempt, and remembers with which token."""

    def __init__(self, tokens: Tokens, route: Route) -> None:
        self._tokens, self._route = tokens, route
        self._used: Token | None = None

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        try:
            self._used = await self._tokens.current()
        except LLMError as shared:  # Each waiting call adds its own history to its error.
            message = f"Route {self._route.name!r}: {shared}"
            raise LLMError(message, shared.code, retryable=shared.retryable) from None
        self._used.sign(request, self._route)
        yield request

    def rejected(self) -> bool:
        self._tokens.discard(self._used)
        return True


def _require_library(cloud: Cloud, route: Route) -> None:
    try:
        if importlib.util.find_spec(cloud.library):
            return
    except ModuleNotFoundError:  # its parent package is missing too
        pass
    raise LLMError(
        f"Route {route.name!r} has `auth: {route.settings.auth}`, which needs the extra "
        f'`{cloud.extra}`. Run `pip install ".[{cloud.extra}]"` in your llmbay clone.',
        code="missing_credential",
    )


def _may_pass(error: BaseException | None) -> bool:
    """Whether the token server was out of reach or overloaded, as opposed to refusing."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "retryable", False):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False
