"""pytest fixtures, which installing this package makes available."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from . import ScriptedModel, ScriptedServer

_AMBIENT = re.compile(r"(?i).*_(API_KEY(_FILE)?|BASE_URL|API_BASE)|LLMBAY_.*|(HTTPS?|ALL|NO)_PROXY")


@pytest.fixture
def llmbay_home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty llmbay home and working folder, and none of this machine's keys or proxies."""
    for name in filter(_AMBIENT.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("llmbay-home")
    monkeypatch.setenv("LLMBAY_HOME", str(home))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.chdir(tmp_path_factory.mktemp("working-folder"))  # a .env there is a key source
    return home


@pytest.fixture
def scripted_model(llmbay_home: Path) -> ScriptedModel:
    """Pass it in `plugins=`, and call `scripted/anything`."""
    return ScriptedModel()


@pytest.fixture
def scripted_server(llmbay_home: Path) -> Iterator[ScriptedServer]:
    with ScriptedServer() as server:
        yield server
