"""Settings as they may be shown."""

from __future__ import annotations

import re
from typing import Any

from llmbay import field_key

_MASK = "***"


def masked(value: Any, secret: bool = False) -> Any:
    """Without the values of headers, or the password that a URL such as Redis's may carry."""
    if isinstance(value, dict):
        return {
            name: masked(item, secret or field_key(name).endswith("headers"))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [masked(item, secret) for item in value]
    if secret and value is not None:
        return _MASK
    if isinstance(value, str):
        return re.sub(r"(?<=://)[^/]*(?=@)|(?<=[?&]password=)[^&]*", _MASK, value)
    return value
