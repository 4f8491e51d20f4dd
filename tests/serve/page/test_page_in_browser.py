"""The Models page's main jobs, in Chromium. Screenshots are left in each test's folder."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import httpx
import pytest

from llmbay import Kernel, Usage
from llmbay_credentials_local import Keys
from llmbay_settings_file import Config
from llmbay_testing import ScriptedServer

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
MOUNTED = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from llmbay_serve import create_app
app = Starlette(routes=[Mount("/tools/llm", create_app())])
uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.fail("Put chromium on PATH.")
    # Playwright itself switches off background networking, updates and sync.
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    return expect


@pytest.fixture
def page(browser):
    """Fails its test if a script does, or if the content security policy stops anything."""
    faults = []
    with browser.new_context(viewport={"width": 1100, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "status of 4" in line.text or faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture
def house(llmbay_home):
    with ScriptedServer() as server:
        prices = {"qwen3-32b": {"price": {"input": 1, "output": 2}}}
        route = {"base_url": f"{server.url}/v1", "api_key_env": "HOUSE_KEY", "models": prices}
        spare = {"base_url": f"{server.url}/spare/v1", "models": prices}
        Config().update({"openai.routes": {"house": route, "spare": spare}, "usage.enabled": True})
        Keys().set("HOUSE_KEY", "sk-first")
        yield server


@contextlib.contextmanager
def running(log, *arguments, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("wb") as output:
        command = [sys.executable, *arguments, "--port", str(port)]
        process = subprocess.Popen(command, stderr=output, env=os.environ | variables)
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 60
        while True:
            with contextlib.suppress(httpx.TransportError):
                httpx.get(url, trust_env=False)
                break
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        yield url
    finally:
        process.terminate()
        process.wait()


@pytest.fixture
def link(house, tmp_path):
    log = tmp_path / "log"
    with running(log, "-m", "llmbay", "serve", "--admin", "--workers", "2"):
        yield re.search(r"http://\S+#key=\S+", log.read_text())[0]


def send(page, model):
    page.get_by_label("Model", exact=True).fill(model)
    page.get_by_label("Prompt").fill("What is the capital of Peru?")
    page.get_by_role("button", name="Send").click()


def test_a_route_is_added_tried_moved_and_given_a_new_key(page, expect, link, house, tmp_path):
    page.goto(link)
    page.get_by_role("button", name="Add a route").click()
    assert "key" not in page.url
    page.get_by_label("Preset").select_option(label="groq")
    expect(page.get_by_label("Base URL")).to_have_value("https://api.groq.com/openai/v1")
    page.screenshot(path=tmp_path / "add.png")
    page.get_by_label("Name").fill("fast")
    page.get_by_label("Base URL").fill(house.url)
    page.get_by_label("New key", exact=True).fill("sk-added")
    page.get_by_role("button", name="Save").click()
    row = page.get_by_role("row").filter(has=page.get_by_label("Move: fast"))
    expect(row).to_contain_text(house.url)
    assert Config().get("openai.routes.fast.preset") == "groq"

    house.answers("Lima")
    send(page, "fast/m")
    expect(page.locator("#answer")).to_have_text("Lima")
    assert house.requests[-1].key == "sk-added"
    expect(row).to_contain_text("answering")

    with ScriptedServer() as other, Kernel() as another_process:
        other.answers("Quito").answers("Bogota")
        # From here on, the keyboard alone does it.
        page.get_by_label("Move: fast").press("Enter")
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(other.url)
        page.keyboard.press("Tab")
        page.keyboard.type("sk-moved\n")
        expect(page.get_by_role("status")).to_contain_text(f"goes to {other.url}")
        expect(page.get_by_label("Move: fast")).to_be_focused()
        send(page, "fast/m")
        expect(page.locator("#answer")).to_have_text("Quito")

        page.get_by_label("Rotate key: fast").press("Enter")
        page.keyboard.type("sk-rotated\n")
        expect(page.get_by_role("status")).to_contain_text("new key is in use")
        page.get_by_label("New default").focus()
        page.keyboard.type("fast/m\n")
        expect(page.locator("#model-now")).to_have_text("fast/m")

        while another_process.status().model is None:  # It follows a moment later.
            time.sleep(0.01)
        assert another_process.complete("And Colombia?").text == "Bogota"
        calls = [request for request in other.requests if request.content]
        assert [request.key for request in calls] == ["sk-moved", "sk-rotated"]
    assert "sk-" not in page.content()
    assert page.locator("dialog [name=key]").input_value() == ""


def test_costs_and_health_show_at_any_width(page, expect, link, house, tmp_path):
    house.answers("Lima", usage=Usage(1_000_000, 250_000))
    with Kernel() as kernel:
        for route, client in (("house", "search"), ("house", "support"), ("spare", "search")):
            kernel.complete("Capital?", model=f"{route}/qwen3-32b", tenant=client)
    page.goto(link)
    expect(page.locator("#cost-summary")).to_contain_text("$4.50 for 3 calls")
    expect(page.locator("#costs tbody tr")).to_have_text(["house2$3.00", "spare1$1.50"])
    heights = [part.bounding_box()["height"] for part in page.locator(".bar > div").all()]
    assert heights[0] == pytest.approx(2 * heights[1], abs=1)
    page.screenshot(path=tmp_path / "desktop.png", full_page=True)
    page.get_by_label("Split by").select_option("client")
    expect(page.locator("#costs tbody tr")).to_have_text(["search2$3.00", "support1$1.50"])

    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=tmp_path / "phone.png", full_page=True)
    assert page.locator("html").evaluate("root => root.scrollWidth") == 360


def test_under_a_prefix_it_signs_in_and_shows_faults_as_text(page, expect, house, tmp_path):
    keys = {"LLMBAY_ADMIN_KEY": "the-admin-key", "LLMBAY_SERVE_KEY": "a-clients-key"}
    with running(tmp_path / "log", "-c", MOUNTED, **keys) as url:
        page.goto(f"{url}/tools/llm")
        page.get_by_label("Admin key").fill("a-clients-key")
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in")).to_contain_text("not the admin key")
        expect(page.get_by_label("Admin key")).to_have_value("")
        page.screenshot(path=tmp_path / "sign-in.png")
        page.keyboard.type("the-admin-key\n")

        house.answers(MARKUP, finish="length").fails(401, MARKUP)
        send(page, "house/m")
        expect(page.locator("#answer")).to_have_text(MARKUP)
        expect(page.locator("#answer-facts")).to_contain_text("Not a whole answer")
        send(page, "house/m")
        expect(page.locator("#try .error")).to_contain_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)

        settings = Config().path
        settings.write_text(f"{settings.read_text()}retry: {{max_retries: many}}\n")
        settings.chmod(0o444)
        page.reload()
        expect(page.locator("#refused")).to_contain_text("max_retries")
        expect(page.locator("#read-only")).to_contain_text("settings.yaml is read-only")
        expect(page.get_by_label("Move: house")).to_be_disabled()
        page.screenshot(path=tmp_path / "faults.png", full_page=True)

        page.get_by_role("button", name="Sign out").click()
        page.reload()
        expect(page.get_by_label("Admin key")).to_be_visible()
