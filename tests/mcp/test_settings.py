"""The section `mcp`. Nothing here starts a server."""

import json
import subprocess
import sys

import pytest

from llmbay import Kernel, LLMError, PluginError, SettingsError
from llmbay_mcp import tools
from llmbay_settings_file import Config
from mcp_fixtures import kernel_with, section

SECRET = "s3cret-of-the-server"


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({}, "either command"),
        ({"command": "x", "url": "http://localhost/mcp"}, "either command"),
        ({"command": "x", "headers": {"A": SECRET}}, "takes no headers"),
        ({"command": "x", "env": {"A": [SECRET]}}, "env.A"),
        ({"command": "x", "type": "sse"}, "does not fit"),
        ({"url": "http://localhost", "headers": {"A": f"{SECRET}\nmore"}}, "one line"),
        ({"url": f"localhost/{SECRET}"}, "expected a URL"),
        ({"url": f"http://localhost:{SECRET}"}, "expected a URL"),
        ({"url": f"http://me:{SECRET}@localhost"}, "under headers"),
    ],
)
def test_a_bad_server_is_refused_without_its_values(server, said):
    with pytest.raises(SettingsError, match=said) as caught:
        kernel_with(main=server).status()
    assert SECRET not in str(caught.value)


def test_secrets_are_not_shown(llmbay_home):
    local = {"command": "x", "args": [SECRET], "env": {"DATABASE": SECRET}}
    remote = {"url": f"http://localhost/mcp?apiKey={SECRET}&v=2", "headers": {"A": SECRET}}
    (llmbay_home / "settings.yaml").write_text(json.dumps(section(local=local, remote=remote)))
    with Kernel() as kernel:
        assert SECRET not in repr((kernel.status(), kernel.host.generation.section("mcp")))
        assert Config(kernel).get(mask=True) == section(
            local={"command": "x", "args": ["***"], "env": {"DATABASE": "***"}},
            remote={"url": "http://localhost/mcp?apiKey=***&v=2", "headers": {"A": "***"}},
        )


def test_a_kernel_without_the_plugin_says_so():
    with Kernel(discover=False) as kernel, pytest.raises(PluginError, match="lacks the plugin"):
        tools(kernel, "main")


def test_an_unknown_server_is_an_error_that_lists_the_known():
    with kernel_with(files={"command": "x"}) as kernel, pytest.raises(LLMError) as caught:
        tools(kernel, "file")
    assert caught.match(r"no MCP server 'file'.*are: files")


def test_nothing_is_imported_or_started_until_it_is_used():
    script = f"""
import sys, threading, llmbay, llmbay_mcp
with llmbay.Kernel({section(main={"command": "x"})}, [llmbay_mcp.MCP], discover=False):
    assert not sys.modules.keys() & {{"mcp", "httpx2", "anyio"}}
    assert threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
