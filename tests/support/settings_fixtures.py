"""What the tests of the settings file, the key files and their watcher share."""

import os
import threading

import pytest
from click.testing import CliRunner

from llmbay import Finish, Kernel, Route, RouteSettings, Section, TextDelta
from llmbay_cli import main
from llmbay_credentials_local import LocalCredentials
from llmbay_settings_file import SettingsFile


class Echo:
    """A backend that answers with the endpoint and key it was given, and keeps every record."""

    def __init__(self):
        self.records = []
        self.urls = []
        """The route's URL in each generation that went live."""
        self._news = threading.Condition()

    def llmbay_settings(self):
        return Section("echo", RouteSettings)

    def llmbay_routes(self, settings):
        return [Route("echo", settings)]

    def llmbay_lifespan(self, host):
        self._host = host

    async def llmbay_stream(self, call):
        yield TextDelta(f"{call.route.base_url} {call.key and call.key.reveal()}")
        yield Finish("stop")

    def llmbay_record(self, record):
        with self._news:
            self.records.append(record)
            if record.kind == "reload":
                self.urls.append(self._host.generation.routes["echo"].base_url)
            self._news.notify_all()

    @property
    def refusals(self):
        return [record.message for record in self.records if record.kind == "refused"]

    def wait_for(self, happened):
        with self._news:
            assert self._news.wait_for(happened, 10), (self.urls, self.refusals)

    def wait_for_url(self, url):
        self.wait_for(lambda: self.urls[-1] == url)

    def wait_for_refusal(self, words):
        self.wait_for(lambda: any(words in message for message in self.refusals))


@pytest.fixture
def echo():
    return Echo()


@pytest.fixture
def start(echo):
    """Start a kernel that has the plugins under test and `echo`."""
    started = []

    def start(**arguments):
        plugins = [SettingsFile, LocalCredentials, echo]
        started.append(Kernel(plugins=plugins, discover=False, **arguments))
        return started[-1].__enter__()

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture
def settings(llmbay_home):
    return llmbay_home / "settings.yaml"


@pytest.fixture
def credentials(llmbay_home):
    return llmbay_home / "credentials.yaml"


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.fixture
def save():
    """Save as editors do: to another file, which is then renamed."""

    def save(path, text):
        draft = path.with_name("draft.tmp")
        draft.write_bytes(text if isinstance(text, bytes) else text.encode())
        draft.replace(path)

    return save


@pytest.fixture
def llmbay():
    return lambda *arguments, stdin=None: CliRunner().invoke(main, arguments, input=stdin)
