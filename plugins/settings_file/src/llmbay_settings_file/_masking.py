"""Settings as they may be shown."""

from __future__ import annotations

import re
from typing import Any

from llmbay import field_key

_MASK = "***"


def masked(value: Any, secret: bool = False) -> Any:
    """Without headers, fields named like a key, and the password that a URL may carry."""
    if isinstance(value, dict):
        return {
            name: masked(item, secret or _is_secret(name, item)) for name, item in value.items()
        }
    if isinstance(value, list):
        return [masked(item, secret) for item in value]
    if secret and value is not None:
        return _MASK
    if isinstance(value, str):
        return re.sub(r"(?<=://)[^/]*(?=@)|(?<=[?&]password=)[^&]*", _MASK, value)
    return value


def _is_secret(name: str, value: Any) -> bool:
    # Nothing refuses a key in `extra_body`, or in a section whose plugin is not installed.
    ends = "headers" if isinstance(value, dict) else ("apikey", "token", "secret", "password")
    return field_key(name).endswith(ends)
