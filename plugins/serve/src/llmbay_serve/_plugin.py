"""The hooks."""

from llmbay import Section, hookimpl

from ._settings import ServeSettings


class Serve:
    """The plugin that owns the `serve` section."""

    name = "serve"

    @hookimpl
    def llmbay_settings(self) -> Section:
        return Section("serve", ServeSettings)
