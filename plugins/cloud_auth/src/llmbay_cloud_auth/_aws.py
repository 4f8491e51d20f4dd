"""`auth: aws`: botocore finds the credentials, and signs each request with SigV4."""

import re
import time

import httpx
lazy import botocore.session
lazy from botocore.auth import SigV4Auth
lazy from botocore.awsrequest import AWSRequest
lazy from botocore.credentials import RefreshableCredentials
lazy from botocore.exceptions import NoCredentialsError

from llmbay import LLMError, Route

from ._cloud import Cloud, Token

_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_HOST = re.compile(
    rf"(?:vpce-[a-z0-9-]+\.)?(?P<service>bedrock-runtime|bedrock-mantle|aws-external-anthropic)"
    rf"(?:-fips)?\.(?P<region>{_REGION})(?:\.vpce)?\.(?:amazonaws\.(?:com|com\.cn|eu)|api\.aws)"
)
# botocore does not say when credentials expire, only whether they last a given number of seconds.
_LIFETIMES = (3000, 1500, 800, 240, 60, 10)
_FIXED_KEYS_LIFETIME = 60  # seconds; tools that sign in write new keys to the same file


def _fetch() -> Token:
    session = botocore.session.Session()
    credentials = session.get_credentials()
    if credentials is None:
        raise NoCredentialsError
    keys, usual_region = credentials.get_frozen_credentials(), session.get_config_variable("region")
    lifetime = _FIXED_KEYS_LIFETIME
    if isinstance(credentials, RefreshableCredentials):
        lifetime = next((left for left in _LIFETIMES if not credentials.refresh_needed(left)), 0)

    def sign(request: httpx.Request, route: Route) -> None:
        service, region = _scope(request.url.host, route, usual_region)
        request.headers.pop("authorization", None)
        signed = AWSRequest(
            request.method, str(request.url), dict(request.headers), request.content
        )
        SigV4Auth(keys, service, region).add_auth(signed)
        request.headers.update(dict(signed.headers))

    return Token(sign, time.time() + lifetime)


def _scope(host: str, route: Route, usual_region: str | None) -> tuple[str, str]:
    """The service and region to sign for. A gateway's host names neither, so its route must."""
    if known := _HOST.fullmatch(host):
        service, region = known["service"], known["region"]
    else:
        service = (
            "bedrock-mantle" if getattr(route.settings, "preset", "") == "bedrock-mantle" else ""
        )
        region = getattr(route.settings, "region", None) or usual_region
    if not region:
        raise LLMError(
            f"Route {route.name!r} has `auth: aws`, and its URL names no region to sign for. "
            "Nothing was sent. Give the route a `region`.",
            code="missing_credential",
        )
    return service.removesuffix("-runtime") or "bedrock", region


AWS = Cloud(
    extra="aws",
    library="botocore",
    hosts=_HOST.pattern,
    account_variables=(
        "AWS_ACCESS_KEY_ID",
        "AWS_PROFILE",
        "AWS_DEFAULT_PROFILE",
        "AWS_ROLE_ARN",
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
    ),
    secret_variables=(
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    ),
    fetch=_fetch,
    advice="Run `aws sso login`, or set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK.",
    key_variable="AWS_BEARER_TOKEN_BEDROCK",
)
