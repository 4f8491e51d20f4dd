"""Read a client's JSON, and write it again in the one way in which it was understood.

What is sent on is always written again, so that a key given twice cannot say one thing to a guard
and another to a vendor.
"""

import json
from typing import Any

import msgspec

from llmbay import valid_unicode

from ._refusal import Refusal

FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])
_VALUES = msgspec.json.Decoder()
_WITH_ALL_DIGITS = msgspec.json.Decoder(float_hook=msgspec.Raw)


def parse(text: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Any] = _VALUES) -> Any:
    try:
        try:
            return decoder.decode(text)
        except msgspec.ValidationError:
            raise
        except ValueError:
            # Clients that cut text short leave half of a surrogate pair, which only this reads.
            mended = json.dumps(json.loads(bytes(text)), ensure_ascii=False)
            return decoder.decode(valid_unicode(mended))
    except RecursionError:
        raise Refusal(400, "The body is nested too deeply.") from None
    except ValueError as error:
        raise Refusal(400, f"The body is not the JSON that this path takes: {error}") from None


def rewritten(text: bytes) -> msgspec.Raw:
    anew = msgspec.json.encode(parse(text, _WITH_ALL_DIGITS))
    return msgspec.Raw(text if anew == text else anew)  # Both are remembered, so one copy will do.
