"""Remember for an hour how a model had to be asked, so that not every call fails first."""

from time import monotonic

from llmbay import Call

KEPT_FOR = 3600  # seconds
_MOST_KEPT = 4096


class _Adopted(dict[tuple[str, str | None, str], tuple[bool, float]]):
    """By model, URL and field: the value that works, and when it expires."""


def adopt(call: Call, field: str, value: bool, notice: str) -> None:
    """Keep a request's `field` on or off for this model at this URL, and say so in a record."""
    adopted, model = call.host.per_kernel(_Adopted), call.request.model
    is_news = is_adopted(call, field) != value  # calls in flight all learn the same thing
    if len(adopted) >= _MOST_KEPT:
        adopted.clear()
    adopted[model, call.route.base_url, field] = value, monotonic() + KEPT_FOR
    if is_news:
        call.host.record("workaround", notice, model=model, field=field, value=value)


def is_adopted(call: Call, field: str) -> bool | None:
    """The value that `adopt` kept, or None."""
    kept = call.host.per_kernel(_Adopted).get((call.request.model, call.route.base_url, field))
    return kept[0] if kept and monotonic() < kept[1] else None
