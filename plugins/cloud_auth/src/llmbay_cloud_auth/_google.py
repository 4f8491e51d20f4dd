"""`auth: google`: a bearer token from google-auth's application default credentials."""

import time
from datetime import UTC
from typing import Any

import httpx
lazy import google.auth
lazy from google.auth.transport.requests import Request

from llmbay import Route

from ._cloud import Cloud, Token

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_UNSTATED_LIFETIME = 600  # seconds


def _fetch() -> Token:
    credentials: Any = google.auth.default(scopes=[_SCOPE])[0]
    credentials.refresh(Request())

    def sign(request: httpx.Request, route: Route) -> None:
        request.headers["authorization"] = f"Bearer {credentials.token}"
        # Google's SDK names the project that pays, and Anthropic's does not.
        if credentials.quota_project_id and "/publishers/anthropic/" not in request.url.path:
            request.headers.setdefault("x-goog-user-project", credentials.quota_project_id)

    if credentials.expiry is None:
        return Token(sign, time.time() + _UNSTATED_LIFETIME)
    return Token(sign, credentials.expiry.replace(tzinfo=UTC).timestamp())


GOOGLE = Cloud(
    extra="google",
    library="google.auth",
    hosts=r"(([a-z0-9-]+-)?aiplatform|aiplatform\.(us|eu)\.rep|generativelanguage)\.googleapis\.com",
    account_variables=("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
    secret_variables=(),
    fetch=_fetch,
    advice=(
        "Run `gcloud auth application-default login`, or put the path of a key file in "
        "GOOGLE_APPLICATION_CREDENTIALS."
    ),
)
