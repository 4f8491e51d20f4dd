"""URL, headers and body are those that each vendor's own SDK sends for the same call."""

import contextlib
import hashlib
import hmac
import re

import pytest

from llmbay import LLMError
from llmbay_testing import Failure

pytestmark = pytest.mark.clouds
MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "¿Qué tal?"}]}]
AWS_KEYS = {
    "access_key_id": "ASIAMADEUP",
    "secret_access_key": "made-up",
    "session_token": "tok-en",
}
# These describe the client or the connection, and not the call.
OF_THE_CLIENT = re.compile(
    "user-agent|accept.*|connection|content-length|x-stainless.*|x-goog-api-client"
)
OF_THE_SIGNATURE = ("x-amz-date", "x-amz-content-sha256")


@pytest.fixture
def server(scripted_server):
    return scripted_server.responds(lambda request: Failure(400, "Seen."))


def essence(request):
    headers = {k: v for k, v in request.headers.items() if not OF_THE_CLIENT.fullmatch(k)}
    if "x-amz-date" in headers:
        headers = {k: v for k, v in headers.items() if k not in OF_THE_SIGNATURE}
        headers["authorization"] = verified_scope(request)
    return request.path, headers, request.body


def verified_scope(request):
    """Check SigV4 as AWS does, without botocore. Give the key's id, the region and the service."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(
        pattern, request.headers["authorization"]
    ).groups()
    assert {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";"))
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    body = hashlib.sha256(request.content).hexdigest()
    canonical = "\n".join(["POST", request.path, "", headers, names, body])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = b"AWS4made-up"
    signed = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])
    for part in [*scope.split("/"), signed]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    return key_id, *scope.split("/")[1:]


def assert_alike(server, ours, theirs):
    with pytest.raises(LLMError, match="Seen"):
        ours()
    with pytest.raises(Exception, match="Seen"):
        theirs()
    sent, expected = map(essence, server.requests + server.embeddings.requests)
    assert sent == expected


def assert_claude_alike(server, kernel, client, model, streams=False, **options):
    def ours():
        if not streams:
            return kernel.complete(MESSAGES, model=f"cloud/{model}", max_tokens=50)
        with kernel.stream(MESSAGES, model=f"cloud/{model}", max_tokens=50) as stream:
            return list(stream)

    fields = {"model": model, "messages": MESSAGES, "max_tokens": 50, "stream": streams}
    with contextlib.closing(client):
        assert_alike(server, ours, lambda: client.messages.create(**fields, **options))


def assert_openai_alike(server, kernel, client, model, api):
    question = [{"role": "user", "content": "Hi"}]
    if api == "chat":
        create = client.chat.completions.create
        fields = {"messages": question, "max_completion_tokens": 50}
    else:
        create = client.responses.create
        fields = {"input": question, "max_output_tokens": 50, "store": False}
        fields["include"] = ["reasoning.encrypted_content"]
    with contextlib.closing(client):
        assert_alike(
            server,
            lambda: kernel.complete(question, model=f"cloud/{model}", max_tokens=50),
            lambda: create(model=model, stream=False, **fields),
        )


@pytest.fixture(params=["signed", "bearer"])
def aws_account(request, monkeypatch):
    """In the variables from which the SDKs take it too."""
    for name, value in AWS_KEYS.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    if request.param == "bearer":
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "made-up-bearer")


def test_claude_on_bedrock(connect, server, aws_account):
    from anthropic import AnthropicBedrockMantle

    url = f"{server.url}/anthropic"
    fields = {"preset": "bedrock-mantle", "region": "eu-west-1", "auth": "aws", "base_url": url}
    client = AnthropicBedrockMantle(aws_region="eu-west-1", base_url=url)
    assert_claude_alike(
        server, connect("anthropic", **fields), client, "anthropic.claude-haiku-4-5"
    )


def test_claude_on_bedrock_runtime(connect, server, aws_account):
    """The SDK's client for this host uses an older path, so it is the model only for signing."""
    from anthropic import AnthropicBedrock, AnthropicBedrockMantle, BadRequestError

    url, model = f"{server.url}/anthropic", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"
    kernel = connect("anthropic", preset="bedrock", region="eu-west-1", auth="aws", base_url=url)
    with pytest.raises(LLMError, match="Seen"):
        kernel.complete(MESSAGES, model=f"cloud/{model}", max_tokens=50)
    for make in (AnthropicBedrockMantle, AnthropicBedrock):
        with make(aws_region="eu-west-1", base_url=url) as client, pytest.raises(BadRequestError):
            client.messages.create(model=model, messages=MESSAGES, max_tokens=50, stream=False)
    ours, on_mantle, on_runtime = server.requests
    path, headers, body = essence(on_mantle)
    signing = on_runtime.headers["authorization"]
    if scope := re.search(r"Credential=(\w+)/\d+/(\S+),", signing):
        signing = scope[1], *scope[2].split("/")
    assert essence(ours) == (path, headers | {"authorization": signing}, body)


@pytest.mark.parametrize(
    ("preset", "endpoint"), [("bedrock", "runtime"), ("bedrock-mantle", "mantle")]
)
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_on_bedrock(connect, server, aws_account, preset, endpoint, api):
    from openai import OpenAI
    from openai.providers import bedrock

    url = f"{server.url}/openai/v1"
    kernel = connect("openai", preset=preset, region="eu-west-1", auth="aws", base_url=url, api=api)
    client = OpenAI(provider=bedrock(endpoint=endpoint, region="eu-west-1", base_url=url))
    assert_openai_alike(server, kernel, client, "openai.gpt-5.6-luna", api)


@pytest.mark.parametrize("streams", [False, True])
def test_claude_on_vertex(connect, server, sign_in, streams):
    from anthropic import AnthropicVertex

    tokens, url = sign_in("google"), f"{server.url}/v1"
    tokens.fixed = "made-up-token"
    place = {"region": "us-east5", "base_url": url}
    kernel = connect("anthropic", preset="vertex", project="acme-1", auth="google", **place)
    client = AnthropicVertex(project_id="acme-1", **place)
    assert_claude_alike(server, kernel, client, "claude-haiku-4-5@20251001", streams)
    ours, theirs = tokens.requests
    assert ours == theirs


@pytest.mark.parametrize("streams", [False, True])
def test_gemini_on_vertex(connect, server, sign_in, streams):
    from google import genai

    sign_in("google").fixed = "made-up-token"
    fields = {"preset": "vertex", "region": "eu", "project": "acme-1", "auth": "google"}
    form = "always" if streams else "never"
    kernel = connect("gemini", base_url=f"{server.url}/v1beta1", stream=form, **fields)
    options = {"base_url": server.url}
    asked = {"model": "gemini-x", "contents": "Hi", "config": {"max_output_tokens": 50}}
    with genai.Client(
        vertexai=True, project="acme-1", location="eu", http_options=options
    ) as client:
        send = client.models.generate_content_stream if streams else client.models.generate_content
        assert_alike(
            server,
            lambda: kernel.complete("Hi", model="cloud/gemini-x", max_tokens=50),
            lambda: list(send(**asked)),
        )


@pytest.mark.parametrize("texts", [["One"], ["One", "Two"]])
@pytest.mark.parametrize("model", ["gemini-embedding-001", "text-embedding-005"])
def test_embeddings_on_vertex(connect, server, sign_in, model, texts):
    from google import genai

    sign_in("google").fixed = "made-up-token"
    server.embeddings.responds(lambda request: Failure(400, "Seen."))
    fields = {"preset": "vertex", "region": "eu", "project": "acme-1", "auth": "google"}
    fields["models"] = {model: {"max_batch": 2}}
    kernel = connect("gemini", base_url=f"{server.url}/v1beta1", **fields)
    task = {"taskType": "CLUSTERING"}
    config = {**task, "output_dimensionality": 8, "auto_truncate": False}
    place = {"project": "acme-1", "location": "eu", "http_options": {"base_url": server.url}}
    with genai.Client(vertexai=True, **place) as client:
        assert_alike(
            server,
            lambda: kernel.embed(texts, model=f"cloud/{model}", dimensions=8, extra_body=task),
            lambda: client.models.embed_content(model=model, contents=texts, config=config),
        )


def test_claude_on_azure(connect, server, sign_in):
    from anthropic import AnthropicFoundry

    tokens, url = sign_in("entra"), f"{server.url}/anthropic"
    kernel = connect("anthropic", preset="azure", auth="entra", base_url=url)
    client = AnthropicFoundry(base_url=url, azure_ad_token_provider=lambda: "made-up-token-1")
    assert_claude_alike(server, kernel, client, "claude-haiku-4-5")
    assert tokens.requests[0]["scope"] == ["https://ai.azure.com/.default"]


def test_claude_on_azure_with_a_key(connect, server, monkeypatch):
    from anthropic import AnthropicFoundry

    monkeypatch.setenv("ANTHROPIC_FOUNDRY_API_KEY", "made-up-key")
    url = f"{server.url}/anthropic"
    client = AnthropicFoundry(base_url=url)
    kernel = connect("anthropic", preset="azure", base_url=url)
    assert_claude_alike(server, kernel, client, "claude-haiku-4-5")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_on_azure(connect, server, sign_in, monkeypatch, api):
    from openai import OpenAI

    sign_in("entra")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "not-to-be-sent")
    url = f"{server.url}/openai/v1"
    kernel = connect("openai", preset="azure", auth="entra", base_url=url, api=api)
    client = OpenAI(base_url=url, api_key=lambda: "made-up-token-1")
    assert_openai_alike(server, kernel, client, "my-deployment", api)


def url_of(kernel):
    return f"{kernel.status().routes['cloud'].base_url}/"


@pytest.mark.parametrize("region", ["us-east-1", "us-gov-west-1", "cn-north-1", "eusc-de-east-1"])
def test_the_urls_of_bedrock(connect, region):
    from anthropic import AnthropicBedrockMantle
    from openai import OpenAI
    from openai.providers import bedrock

    with AnthropicBedrockMantle(aws_region=region, api_key="k") as client:
        assert (
            url_of(connect("anthropic", preset="bedrock-mantle", region=region)) == client.base_url
        )
    for preset, endpoint in [("bedrock", "runtime"), ("bedrock-mantle", "mantle")]:
        with OpenAI(provider=bedrock(endpoint=endpoint, region=region, api_key="k")) as client:
            assert url_of(connect("openai", preset=preset, region=region)) == client.base_url


@pytest.mark.parametrize("region", ["global", "us", "eu", "europe-west4"])
def test_the_urls_of_vertex(connect, region):
    from anthropic import AnthropicVertex

    kernel = connect("anthropic", preset="vertex", region=region, project="p", auth="google")
    with AnthropicVertex(region=region, project_id="p", access_token="t") as client:
        assert url_of(kernel) == client.base_url
    gemini = connect("gemini", preset="vertex", region=region, project="p", auth="google")
    assert url_of(gemini) == url_of(kernel).replace("/v1/", "/v1beta1/")
