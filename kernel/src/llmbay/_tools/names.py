"""The name under which a tool travels, where its own is one that vendors refuse.

It depends on the name alone, so a history is written the same whichever tools go with it.
"""

import hashlib
import re

_PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,64}")


def sent_name(name: str) -> str:
    """The name itself where every protocol takes it, else a likeness that ends in a hash."""
    if _PORTABLE.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name)[-55:]}_{digest[:8]}"
