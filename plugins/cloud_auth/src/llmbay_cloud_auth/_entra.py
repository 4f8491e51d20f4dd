"""`auth: entra`: a bearer token from azure-identity."""

import httpx
lazy from azure.identity import DefaultAzureCredential

from llmbay import Route

from ._cloud import Cloud, Token

_SCOPE = "https://ai.azure.com/.default"


def _fetch() -> Token:
    with DefaultAzureCredential() as credential:
        access = credential.get_token(_SCOPE)

    def sign(request: httpx.Request, route: Route) -> None:
        request.headers["authorization"] = f"Bearer {access.token}"

    return Token(sign, access.expires_on)


ENTRA = Cloud(
    extra="azure",
    library="azure.identity",
    hosts=r"[a-z0-9-]+\.(openai|services\.ai|cognitiveservices)\.azure\.com",
    account_variables=("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_AUTHORITY_HOST"),
    secret_variables=("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD"),
    fetch=_fetch,
    advice="Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.",
)
