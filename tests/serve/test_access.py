"""The gateway is closed: who gets in, and what they can reach."""

import base64
import json
import socket

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway_fixtures import KEY, question
from llmbay import Finish, Route, TextDelta
from llmbay_llm_usage import totals

TEAM_KEY = "sk-team-a-key"


@pytest.fixture
def with_team(start_gateway, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", TEAM_KEY)

    def start(sections=None, aliases=None, **fields):
        team = {"api_key_env": "TEAM_KEY", "models": ["*/m", "chat/small-*"]} | fields
        aliases = aliases or {"fast": "chat/m", "best": "chat/big"}
        serve = {"clients": {"team": team}, "aliases": aliases}
        return start_gateway(serve=serve, **sections or {})

    return start


def test_only_a_known_key_gets_in(gateway, upstream, monkeypatch):
    def status(**how):
        return gateway.send("chat", question("chat"), **how).status

    assert [status(key=key) for key in (None, KEY[:-1], "sk-provider-secret")] == [401] * 3
    assert gateway.send("/v1/models", key=None).status == 401
    assert gateway.send("/health", key=None).json == {"status": "ok"}
    assert not upstream.requests
    assert status(key=None, headers={"x-api-key": KEY}) == 200
    monkeypatch.delenv("LLMBAY_SERVE_KEY")
    assert [status(), status(key=" ")] == [401, 401]


def test_clients_and_their_keys_change_while_it_runs(gateway, llmbay_home):
    def status(key):
        return gateway.send("chat", question("chat"), key=key).status

    def save(name, content):
        (llmbay_home / name).write_text(json.dumps(content))
        (llmbay_home / name).chmod(0o600)
        gateway.run(gateway.kernel.reload())

    save("credentials.yaml", {"TEAM_KEY": "first-key"})
    assert status("first-key") == 401
    save(
        "settings.yaml", {"serve": {"clients": {"a": {"api_key_env": "TEAM_KEY", "models": ["*"]}}}}
    )
    assert status("first-key") == 200
    save("credentials.yaml", {"TEAM_KEY": "second-key"})
    assert [status("first-key"), status("second-key")] == [401, 200]
    save("settings.yaml", {"serve": {"clients": {}}})
    assert status("second-key") == 401


def test_a_client_gets_only_its_models(with_team, upstream):
    gateway = with_team()

    def status(protocol="chat", **fields):
        return gateway.send(protocol, question(protocol) | fields, key=TEAM_KEY).status

    assert [status(model=name) for name in ("chat/big", "best", "nowhere/x")] == [403] * 3
    assert status(models=["m", "big"]) == status(preset="dear") == 403
    assert status(deployment_id="big") == status(fallbacks={"a": {"models": ["big"]}}) == 403
    assert status("messages", fallbacks=[{"model": "big"}]) == 403
    assert status("messages", tools=[{"type": "advisor_1", "name": "a", "model": "big"}]) == 403
    assert status(Model="big") == status(model="chat/small-/../big") == 400
    assert (
        gateway.send("/v1/embeddings", {"model": "chat/big", "input": "a"}, TEAM_KEY).status == 403
    )
    assert not upstream.requests
    assert status(model="fast", models=["small-1"], metadata={"model": "big"}) == 200


def test_a_name_in_another_field_is_taken_as_the_vendor_takes_it(with_team, upstream):
    gateway = with_team(aliases={"chat/big": "chat/m"})

    def status(**fields):
        return gateway.send("chat", question("chat") | fields, TEAM_KEY).status

    assert status(models=["big"]) == status(models=["small-1,big"]) == 403
    assert status(model="chat/small-1,big") == 400
    assert not upstream.requests
    assert (status(model="chat/big"), upstream.requests[0].body["model"]) == (200, "m")


def test_a_client_may_send_back_the_signature_of_a_responses_model(with_team, upstream):
    gateway = with_team()
    upstream.answers("Wait.", reasoning="Hm.", calls=[("weather", {})]).answers("Rain")
    body = question("messages", "responses")
    content = gateway.send("messages", body, TEAM_KEY).json["content"]
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "Rain"}
    body["messages"] += [
        {"role": "assistant", "content": content},
        {"role": "user", "content": [result]},
    ]

    assert gateway.send("messages", body, TEAM_KEY).status == 200
    assert upstream.requests[1].body["input"][1]["encrypted_content"]


def test_stored_state_needs_leave(with_team, upstream, start_gateway):
    state = {"protocol": "responses", "data": '{"type":"item_reference","id":"msg_1"}'}
    message = {
        "role": "assistant",
        "model": "responses/m",
        "blocks": [{"type": "opaque", "state": state}],
    }
    outline = base64.urlsafe_b64encode(json.dumps({"message": message, "lengths": []}).encode())
    forged = {"type": "reasoning", "encrypted_content": f"llmbay-1.{outline.decode()}"}
    cases = [
        ("responses", {"previous_response_id": "resp_1"}),
        ("responses", {"conversation": {"id": "conv_1"}}),
        ("responses", {"prompt": {"id": "pmpt_1"}}),
        ("responses", {"input": [{"id": "msg_1"}]}),
        ("responses", {"input": [{"id": "msg_1", "novel": 1}]}),
        ("responses", {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        ("responses", {"input": [forged, {"role": "user", "content": "Hi"}]}),
        ("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        ("messages", {"container": "container_1"}),
        (
            "chat",
            {
                "messages": [
                    {"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}
                ]
            },
        ),
    ]

    def statuses(gateway):
        found = {gateway.send(p, question(p) | fields, TEAM_KEY).status for p, fields in cases}
        gateway.run(gateway.kernel.close())
        return found

    assert statuses(with_team()) == {403}
    assert not upstream.requests
    assert statuses(with_team(stored_state=True)) == {200}


def test_a_request_chooses_no_url_key_or_file(gateway, upstream, tmp_path):
    (tmp_path / "secret.json").write_text('{"const": "from the disk"}')
    uri = (tmp_path / "secret.json").as_uri()

    def image(url):
        return [{"type": "image_url", "image_url": {"url": url}}]

    files = [image(each) for each in (uri, f"fi\tle://{tmp_path}", f"{tmp_path}/a.png", "../a")]
    files.append([{"type": "image", "image": uri}])
    for fields in ({"base_url": upstream.url}, {"API_KEY": "mine"}, *({"text": f} for f in files)):
        assert gateway.send("chat", question("chat", **fields)).status == 400
    assert not upstream.requests

    properties = {"a": {"$ref": uri}, "b": {"$ref": f"{upstream.url}/schema"}}
    tools = [
        {"type": "function", "function": {"name": "f", "parameters": {"properties": properties}}}
    ]
    upstream.answers(calls=[("f", {"a": 1, "b": 2})])
    gateway.send("chat", question("chat", tools=tools))
    gateway.send("chat", question("chat", "messages", image(f"{upstream.url}/cat.png")))
    assert [r.path for r in upstream.requests] == ["/chat/completions", "/v1/messages"]
    assert not any(b"from the disk" in request.content for request in upstream.requests)


def test_only_a_listed_local_model_is_loaded(start_gateway):
    loaded = []

    class Local:
        def llmbay_routes(self):
            return [Route("here", loads_models=True)]

        async def llmbay_stream(self, call):
            loaded.append(call.request.model_id)
            yield TextDelta("Hi")
            yield Finish()

    gateway = start_gateway(Local(), serve={"aliases": {"tiny": "here/listed"}})
    names = ["here//etc", "here/someone/huge", "here/listed", "tiny"]

    statuses = [gateway.send("chat", question("chat") | {"model": n}).status for n in names]

    assert (statuses, loaded) == ([404, 404, 200, 200], ["listed", "listed"])


def test_a_body_has_a_size_and_a_time_limit(start_gateway):
    gateway = start_gateway(serve={"max_body_mb": 1, "body_timeout": 0.2})

    def status(framing, body):
        with socket.create_connection(("127.0.0.1", gateway.port), timeout=10) as line:
            head = f"POST /v1/messages HTTP/1.1\r\nhost: x\r\nx-api-key: {KEY}\r\n{framing}\r\n\r\n"
            line.sendall(head.encode() + body)
            return int(line.recv(100).split()[1])

    assert status("content-length: 2000000", b"") == 413
    assert status("transfer-encoding: chunked", b"100001\r\n" + b" " * 0x100001) == 413
    assert status("content-length: 10", b"{") == 408


def test_a_client_is_a_tenant_with_limits_and_a_cap(with_team, upstream):
    priced = {"routes": {"chat": {"models": {"m": {"price": {"input": 1, "output": 1e6}}}}}}
    gateway = with_team({"openai": priced}, cap={"per_day": 5})
    first, second = (gateway.send("chat", question("chat"), TEAM_KEY) for _ in range(2))

    assert (first.status, second.status) == (200, 429)
    assert second.json["error"]["code"] == "insufficient_quota"
    assert totals(gateway.kernel, tenant="team")[0].output_tokens == 7

    gateway.run(gateway.kernel.close())
    gateway = with_team(limits={"requests_per_minute": 1, "max_wait": 0})
    first, second = (gateway.send("chat", question("chat"), TEAM_KEY) for _ in range(2))

    assert (first.status, second.status) == (200, 429)
    assert 0 < int(second.headers["retry-after"]) <= 60
    assert gateway.send("chat", question("chat")).status == 200


def test_models_are_listed_counted_and_embedded(with_team, upstream):
    gateway = with_team(models=["chat/*"])
    upstream.sends(b'{"data": [{"id": "m"}]}', headers={"content-type": "application/json"})
    gateway.app = Starlette(routes=[Mount("/llm", gateway.app)])

    def ask(path, body=None):
        return gateway.send(f"/llm/v1/{path}", body, TEAM_KEY).json

    assert [model["id"] for model in ask("models")["data"]] == ["fast", "best", "chat/m"]
    assert ask("models/chat/m")["id"] == "chat/m"
    short, long = (question("messages", "chat", "word " * n) for n in (1, 101))
    counts = [ask("messages/count_tokens", each)["input_tokens"] for each in (short, long)]
    assert 80 < counts[1] - counts[0] < 200
    floats = ask("embeddings", {"model": "fast", "input": ["a", "b"]})["data"]
    packed = ask("embeddings", {"model": "fast", "input": "b", "encoding_format": "base64"})["data"]
    assert (
        memoryview(base64.b64decode(packed[0]["embedding"])).cast("f").tolist()
        == floats[1]["embedding"]
    )
