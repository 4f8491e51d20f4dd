import pytest

from gateway_fixtures import KEY, Listener, routes
from llmbay import deep_merge


@pytest.fixture(scope="module")
def listener():
    listener = Listener()
    yield listener
    listener.stop()


@pytest.fixture
def upstream(scripted_server):
    return scripted_server


@pytest.fixture
def start_gateway(listener, upstream, monkeypatch):
    """Starts a gateway with a route for each protocol, and with these plugins and sections."""
    monkeypatch.setenv("LLMBAY_SERVE_KEY", KEY)
    monkeypatch.setenv("PROVIDER_KEY", "sk-provider-secret")

    def start(*plugins, **sections):
        usual = routes(upstream.url) | {"retry": {"max_retries": 0}}
        return listener.start(deep_merge(usual, sections), plugins)

    yield start
    if listener.kernel:
        listener.run(listener.kernel.close())
        listener.kernel = None


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()
