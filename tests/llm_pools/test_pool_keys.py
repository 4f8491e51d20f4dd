"""The rules for keys hold for `endpoints:` as they do for `base_url`."""

import json

import pytest

from llmbay import Kernel, SettingsError
from llmbay_credentials_local import Keys, set_route
from llmbay_settings_file import Config

A, B, C = (f"http://127.0.0.1:{port}" for port in (1, 2, 3))  # names only: nothing is sent


def pairs(kernel, route="openai"):
    return [(each.base_url, each.api_key_env) for each in kernel.status().routes[route].endpoints]


def pool(*urls, **route):
    return {"openai": {"api": "chat", "endpoints": [{"base_url": url} for url in urls], **route}}


@pytest.mark.parametrize(
    ("section", "more"), [("openai", {}), ("openai", {"preset": "groq"}), ("anthropic", {})]
)
def test_a_pool_takes_neither_the_vendors_url_nor_its_key(section, more):
    with Kernel({section: {"endpoints": [{"base_url": A}, {"baseURL": B}], **more}}) as kernel:
        assert pairs(kernel, section) == [(A, None), (B, None)]


@pytest.mark.parametrize(
    ("route", "said"),
    [
        ({"endpoints": None}, "at least one"),
        ({"endpoints": []}, "at least one"),
        ({"endpoints": [{"base_url": A}, {"api_key_env": "K"}]}, r"endpoints\.1: give every"),
        ({"endpoints": [{"base_url": A}, {"base_url": A + "/"}]}, "listed twice"),
        ({"endpoints": [{"base_url": A}], "base_url": B}, "their own URLs"),
        ({"endpoints": [{"base_url": A, "weight": 0}]}, "weight"),
        ({"endpoints": [{"base_url": A, "api_key": "secret"}]}, "does not belong"),
    ],
)
def test_a_list_that_is_unclear_is_refused(route, said):
    with pytest.raises(SettingsError, match=said):
        Kernel({"openai": route}).status()


@pytest.mark.parametrize("left", [{}, {"api_key_env": "K"}, {"endpoints": [{"api_key_env": "K"}]}])
def test_a_pool_that_loses_its_urls_does_not_fall_back(left):
    with Kernel() as kernel:
        source = kernel.host.source("test", 1)
        source.publish(pool(A, B, api_key_env="K"))
        source.publish({"openai": left})
        assert "does not fall back" in kernel.status().refused["openai"]
        assert pairs(kernel) == [(A, "K"), (B, "K")]


@pytest.mark.parametrize(
    ("under", "over", "expected"),
    [
        ({"openai": {"base_url": A}}, pool(A, B), [(A, None), (B, None)]),
        (pool(A, B), pool(A, C), [(A, None), (C, None)]),
        (pool(A, B), {"openai": {"base_url": C, "api_key_env": "NEW"}}, [(C, "NEW")]),
        (pool(A, B), pool(B), [(B, "K")]),
        (pool(A, B), {"openai": {"base_url": B}}, [(B, "K")]),
    ],
)
def test_a_layer_with_new_origins_inherits_no_key_or_header(change, under, over, expected):
    secrets = {"api_key_env": "K", "extra_headers": {"x-token": "t"}}
    with Kernel({"openai": under["openai"] | secrets}) as kernel:
        change(kernel, over)
        assert pairs(kernel) == expected
        headers = kernel.host.generation.routes["openai"].settings.extra_headers
        assert bool(headers) == (expected == [(B, "K")])


def test_a_stored_key_is_bound_to_the_endpoints_that_name_it(replicas, change):
    first, second, stranger = (server.answers("ok") for server in replicas)
    with Kernel(pool(first.url, second.url, api_key_env="K") | {"model": "openai/m"}) as kernel:
        Keys(kernel).set("K", "pool-key")
        (info,) = [info for info in Keys(kernel).list() if info.name == "K"]
        assert (set(info.origins), info.routes) == ({first.url, second.url}, ("openai",))
        change(kernel, pool(first.url, stranger.url, api_key_env="K"))
        for _ in range(4):
            kernel.complete("Hi", timeout=5)
        assert stranger.url in kernel.status().warnings[0]
    assert ([r.key for r in first.requests], stranger.requests) == (["pool-key"] * 4, [])


def test_a_key_that_changes_while_the_pool_stands_refused_is_held_back(replicas, monkeypatch):
    monkeypatch.setenv("K", "old-key")
    servers = [server.answers("ok") for server in replicas]
    with Kernel(pool(*(s.url for s in servers), api_key_env="K")) as kernel:
        kernel.host.source("test", 1).publish({"openai": {"endpoints": [{"base_ulr": C}]}})
        monkeypatch.setenv("K", "new-key")
        for _ in servers:
            kernel.complete("Hi", model="openai/m")
    assert [r.key for server in servers for r in server.requests] == ["old-key"] * 3


def test_commands_refuse_to_part_a_pool_from_its_key(llmbay_home):
    (llmbay_home / "settings.yaml").write_text(json.dumps(pool(A, B, api_key_env="K")))
    with Kernel() as kernel:
        Keys(kernel).set("K", "pool-key")
        config = Config(kernel)
        with pytest.raises(SettingsError, match=f"keys set K --for {C}"):
            config.set("openai.endpoints", [{"base_url": A}, {"base_url": C}])
        with pytest.raises(SettingsError, match="does not fall back"):
            config.unset("openai.endpoints")
        with pytest.raises(SettingsError, match="list of endpoints"):
            set_route("openai", C, "new-key", kernel=kernel)
        config.set("openai.endpoints", [{"base_url": B}])
        assert pairs(kernel) == [(B, "K")]


def test_models_come_from_the_first_endpoint_that_lists_them(house, replicas):
    replicas[0].fails(503)
    replicas[1].sends(b'{"data": [{"id": "m"}]}', headers={"content-type": "application/json"})
    kernel = house(endpoints=[{"base_url": server.url} for server in replicas[:2]])
    assert [info.model for info in kernel.models("house")] == ["house/m"]


def test_the_check_tries_each_endpoint(llmbay, llmbay_home, replicas):
    good, bad = replicas[0].answers("OK"), replicas[1].fails(503)
    settings = pool(good.url, bad.url) | {"model": "openai/m"}
    (llmbay_home / "settings.yaml").write_text(json.dumps(settings))
    shown = llmbay("status", "--check").stdout
    assert good.url in shown
    assert "openai #1: ok" in shown
    assert "openai #2: failed" in shown
