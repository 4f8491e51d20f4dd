"""Settings as they may be shown."""

import re
from typing import Any

from llmbay import field_key

_MASK = "***"
_IN_A_URL = re.compile(r"(?i)(?<=://)[^/]*(?=@)|([?&][\w-]*(?:key|token|secret|password)=)[^&]*")


def masked(value: Any, secret: bool = False) -> Any:
    """Without headers, variables, arguments, fields named like a key, and a URL's secrets."""
    if isinstance(value, dict):
        return {
            name: masked(item, secret or _is_secret(name, item)) for name, item in value.items()
        }
    if isinstance(value, list):
        return [masked(item, secret) for item in value]
    if secret and value is not None:
        return _MASK
    if isinstance(value, str):
        return _IN_A_URL.sub(rf"\1{_MASK}", value)
    return value


def _is_secret(name: str, value: Any) -> bool:
    # Nothing refuses a key in `extra_body`, or in a section whose plugin is not installed.
    if isinstance(value, dict):
        return field_key(name).endswith("headers") or field_key(name) == "env"
    if isinstance(value, list) and field_key(name) == "args":  # Any argument may be a key.
        return True
    return field_key(name).endswith(("apikey", "token", "secret", "password"))
