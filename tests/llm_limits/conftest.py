from middleware_fixtures import change, enforcing_server, otel  # noqa: F401
