"""The key source for `auth:`. Its credentials sign in only once there is a request to send."""

from llmbay import Credential, Host, LLMError, Route, hookimpl

lazy from ._accounts import Accounts

_NAMES = ("auth:aws", "auth:entra", "auth:google")


class CloudAuth:
    """The plugin that signs in the routes that have `auth`."""

    @hookimpl
    def llmbay_lifespan(self, host: Host) -> None:
        self._host = host
        self._accounts: Accounts | None = None

    @hookimpl
    def llmbay_reload(self) -> None:
        self._accounts = None

    @hookimpl(tryfirst=True)
    def llmbay_credential(self, name: str, route: Route) -> Credential | None:
        if name not in _NAMES:
            return None
        accounts = self._loaded()
        if not (accounts.is_on_its_cloud(route) or self._settings_name_the_origin(route)):
            raise LLMError(
                f"Route {route.name!r} has `auth: {route.settings.auth}`, but points at "
                f"{route.origin}, which is not that cloud's. Nothing was sent. Give the route the "
                "cloud's preset or URL or, to sign in there, write that base_url beside `auth`.",
                code="missing_credential",
            )
        return accounts.credential(route)

    @hookimpl
    def llmbay_peek_credential(self, name: str, route: Route) -> Credential | None:
        return self._loaded().credential(route) if name in _NAMES else None

    def _settings_name_the_origin(self, route: Route) -> bool:
        generation = self._host.generation
        live = generation.routes.get(route.name)
        pairs = [(each.origin, each.api_key_env) for each in live.endpoints] if live else []
        if (route.origin, route.api_key_env) not in pairs:
            return False
        return generation.owner(route.name).written_url is not None

    def _loaded(self) -> Accounts:
        accounts = self._accounts = self._accounts or Accounts()
        return accounts
