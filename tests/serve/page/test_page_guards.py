"""Who may open the Models page, and what no use of it can make a server receive."""

import os

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from llmbay import AsyncKernel
from llmbay_credentials_local import Keys
from llmbay_serve import create_app
from llmbay_settings_file import Config
from llmbay_testing import ScriptedServer

ADMIN = "admin-key-for-tests"
OLD_KEY = "sk-the-old-secret"


class Page:
    """The page's requests, to a gateway that is mounted under a prefix."""

    def __init__(self, kernel):
        self.kernel, self.config = kernel, Config(kernel)
        app = Starlette(routes=[Mount("/llm", create_app(kernel))])
        self.http = httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://localhost:4000/llm/",
            headers={"authorization": f"Bearer {ADMIN}"},
        )

    async def get(self, path="overview", **headers):
        return await self.http.get(f"page/api/{path}", headers=headers)

    async def post(self, path, **form):
        return await self.http.post(f"page/api/{path}", json=form)

    async def do(self, path, **form):
        response = await self.post(path, **form)
        assert response.status_code == 200, response.text
        return response.json()

    async def refusal(self, path, **form):
        before = self.files()
        response = await self.post(path, **form)
        assert response.is_client_error, response.text
        assert self.files() == before
        return response.json()["error"]

    async def key_seen_by(self, server, route="house"):
        await self.do("try", model=f"{route}/m", prompt="Hello")
        return server.requests[-1].key

    def files(self):
        paths = (self.config.path, Keys(self.kernel).path)
        return [path.read_text() for path in paths if path.exists()]


@pytest.fixture(scope="module")
def servers():
    with ScriptedServer() as old, ScriptedServer() as new:
        yield old.answers("old"), new.answers("new")


@pytest.fixture
def old(servers):
    return servers[0]


@pytest.fixture
def new(servers):
    return servers[1]


@pytest.fixture
def in_code():
    return {}


@pytest.fixture
async def page(llmbay_home, monkeypatch, old, in_code):
    monkeypatch.setenv("LLMBAY_ADMIN_KEY", ADMIN)
    monkeypatch.setenv("LLMBAY_SERVE_KEY", "the-gateways-key")
    monkeypatch.setenv("TEAM_KEY", "the-teams-key")
    monkeypatch.setenv("HOUSE_KEY", OLD_KEY)
    (llmbay_home / "settings.yaml").write_text(
        "serve: {clients: {team: {api_key_env: TEAM_KEY, models: ['*']}}}\n"
        f"openai:\n  routes:\n    house: &house\n      base_url: &url {old.url}  # ours\n"
        "      api_key_env: HOUSE_KEY\n"
    )
    async with AsyncKernel(in_code) as kernel:
        yield Page(kernel)


async def test_only_the_admin_key_opens_the_page(page, monkeypatch):
    shown = await page.get()
    assert shown.status_code == 200
    assert OLD_KEY not in shown.text
    for key in ("the-gateways-key", "the-teams-key", OLD_KEY, ""):
        assert (await page.get(authorization=f"Bearer {key}")).status_code == 401
    page.http.headers["authorization"] = "Bearer the-teams-key"
    for path in ("add-route", "move", "rotate-key", "default-model", "try", "models"):
        assert (await page.post(path)).status_code == 401

    monkeypatch.setenv("LLMBAY_ADMIN_KEY", "the-teams-key")
    assert "also a client's key" in (await page.get()).text

    monkeypatch.delenv("LLMBAY_ADMIN_KEY")
    assert (await page.http.get("")).status_code == 404
    assert (await page.get(authorization="Bearer None")).status_code == 404


async def test_other_sites_and_foreign_host_names_are_turned_away(page):
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "http://localhost:4001"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example"},
        {"host": "localhost.other.example:4000", "origin": "http://localhost.other.example:4000"},
    ):
        assert (await page.get(**headers)).status_code == 403, headers
    assert (await page.http.get("", headers={"host": "other.example"})).status_code == 403
    as_a_form = await page.http.post("page/api/default-model", content='{"model": "house/m"}')
    assert as_a_form.status_code == 415

    page.config.set("serve.admin_hosts", ["LLM.example"])
    for headers in (
        {"host": "[::1]:4000"},
        {"host": "llm.example"},
        {"origin": "https://llm.example"},
    ):
        assert (await page.get("costs", **headers)).status_code == 200, headers


async def test_text_from_a_server_cannot_become_markup(page):
    policy = (await page.http.get("")).headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "require-trusted-types-for 'script'; trusted-types 'none'" in policy
    failed = await page.post("try", model="<b>/m", prompt="Hello")
    assert "<b>" in failed.json()["error"]
    assert failed.headers["content-type"] == "application/json"
    assert failed.headers["x-content-type-options"] == "nosniff"


async def test_no_variable_and_no_name_of_a_key_is_taken(page, new):
    move = {"route": "house", "base_url": new.url, "key": None}
    for changed, reason in (
        ({"base_url": new.url + "/${HOUSE_KEY}"}, "${...}"),
        ({"key": "${HOUSE_KEY}"}, "${...}"),
        ({"key": "HOUSE_KEY"}, "name of a key"),
        ({"key": "$OPENAI_API_KEY"}, "name of a key"),
        ({"key": " "}, "empty"),
        ({"api_key_env": "HOUSE_KEY"}, "unknown field"),
        ({"keep_key": True}, "unknown field"),
        ({"base_url": "house.example"}, "Expected a URL"),
        ({"key": "k" * 300_000}, "at most"),
    ):
        assert reason in await page.refusal("move", **move | changed)
    assert "`key`" in await page.refusal("move", route="house", base_url=new.url)
    assert "${...}" in await page.refusal("default-model", model="house/${HOUSE_KEY}")
    assert "no route" in await page.refusal("default-model", model="hose/m")


async def test_a_move_takes_a_new_key_or_none(page, old, new):
    await page.do("move", route="house", base_url=new.url, key=None)
    assert await page.key_seen_by(new) is None
    await page.do("move", route="house", base_url=old.url, key=" sk-typed\n")
    assert await page.key_seen_by(old) == "sk-typed"
    assert "# ours" in page.config.path.read_text()
    stale = await page.refusal("rotate-key", route="house", base_url=new.url, key="sk-for-new")
    assert "has moved" in stale


async def test_a_default_key_follows_neither_a_preset_nor_a_vendors_route(page, new, monkeypatch):
    for name in ("GROQ", "VLLM", "OPENAI", "ANTHROPIC_FOUNDRY"):
        monkeypatch.setenv(f"{name}_API_KEY", OLD_KEY)
    for provider, preset in (("openai", "groq"), ("openai", "vllm"), ("anthropic", "azure")):
        form = {"provider": provider, "preset": preset, "base_url": new.url, "key": None}
        await page.do("add-route", route=preset, **form)
        assert await page.key_seen_by(new, preset) is None
    for taken in ("house", "openai"):
        assert "already" in await page.refusal("add-route", route=taken, **form)
    await page.do("move", route="openai", base_url=new.url, key=None)
    assert await page.key_seen_by(new, "openai") is None


async def test_a_move_ends_a_sign_in(page, old, new):
    page.config.update({"openai.routes.cloud": {"base_url": old.url, "auth": "other"}})
    await page.do("move", route="cloud", base_url=new.url, key=None)
    assert await page.key_seen_by(new, "cloud") is None


@pytest.mark.parametrize("in_code", [{"openai": {"extra_headers": {"x-token": "secret"}}}])
async def test_a_route_with_other_credentials_stays_at_its_origin(page, old, new):
    assert "extra_headers" in await page.refusal("move", route="openai", base_url=new.url, key="k")
    for field, value in (
        ("tls", {"cert_file": "me.pem"}),
        ("extra_body", {"api_key": "secret"}),
        ("models", {"m": {"extra_headers": {"x-token": "secret"}}}),
    ):
        page.config.set(f"openai.routes.house.{field}", value)
        assert "may be secret" in await page.refusal(
            "move", route="house", base_url=new.url, key=None
        )
        if field != "models":
            page.config.unset(f"openai.routes.house.{field}")
    await page.do("move", route="house", base_url=old.url + "/v2", key="sk-typed")


@pytest.mark.parametrize(
    "copy", ["{<<: *house, api_key_env: HOUSE_KEY}", "{base_url: *url, api_key_env: HOUSE_KEY}"]
)
async def test_a_route_that_copies_another_does_not_move_with_it(page, old, new, copy):
    with page.config.path.open("a") as file:
        file.write(f"    copy: {copy}\n")
    await page.post("move", route="house", base_url=new.url, key=None)
    assert await page.key_seen_by(old, "copy") == OLD_KEY
    assert page.config.routes()["copy"].base_url == old.url


async def test_a_new_key_is_used_wherever_the_old_one_was_kept(page, old, new):
    for key in ("sk-after-the-variable", "sk-after-the-stored-one"):
        await page.do("rotate-key", route="house", base_url=old.url, key=key)
        assert await page.key_seen_by(old) == key
    assert "sk-after-the-variable" not in "".join(page.files())

    endpoints = [
        {"base_url": old.url, "api_key_env": "HOUSE_KEY"},
        {"base_url": new.url, "api_key_env": "SECOND_KEY"},
    ]
    page.config.set("openai.routes.pool.endpoints", endpoints)
    await page.do("rotate-key", route="pool", position=1, base_url=new.url, key="sk-second")
    stored = next(key for key in Keys(page.kernel).list() if key.name == "SECOND_KEY")
    assert stored.origins == (new.url,)
    in_a_variable = await page.refusal("rotate-key", route="pool", base_url=old.url, key="sk-1")
    assert "where it is" in in_a_variable


async def test_a_pool_shows_the_health_of_each_endpoint(page, old):
    with ScriptedServer() as failing:
        failing.fails(503)
        endpoints = [{"base_url": failing.url, "weight": 1e9}, {"base_url": old.url}]
        page.config.set("openai.routes.pool.endpoints", endpoints)
        assert (await page.do("try", model="pool/m", prompt="Hello"))["text"] == "old"
    routes = {route["name"]: route for route in (await page.get()).json()["routes"]}
    first, second = routes["pool"]["endpoints"]
    assert sum(first["outcomes"].values()) == 1
    assert "ok" not in first["outcomes"]
    assert (second["outcomes"], second["trouble"]) == ({"ok": 1}, None)


async def test_an_edit_that_is_outranked_says_so(page):
    page.kernel.host.source("above the file", 1000).publish({"model": "house/fixed"})
    response = await page.post("default-model", model="house/m")
    assert "not in effect" in response.json()["error"]


async def test_read_only_files_make_a_read_only_page(page, llmbay_home, old, new):
    for path in (page.config.path, llmbay_home):
        mode = path.stat().st_mode
        os.chmod(path, 0o500)
        try:
            assert (await page.get()).json()["read_only"] == f"{path} is read-only."
            assert "read-only" in await page.refusal(
                "move", route="house", base_url=new.url, key="sk-typed"
            )
            assert await page.key_seen_by(old) == OLD_KEY
        finally:
            os.chmod(path, mode)
