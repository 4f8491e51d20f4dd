"""The formats that are checked, each as its RFC has it. Any other is only a hint.

jsonschema's own checks are looser, and differ with whichever other packages are installed.
"""

import ipaddress
import re
from collections.abc import Callable
from datetime import date

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_MAILBOX = rf'{_ATOM}(?:\.{_ATOM})*|"(?:[ !#-\[\]-~]|\\[ -~])*"'
_TIME = r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(?:\.\d+)?(?:[Zz]|([+-])([01]\d|2[0-3]):([0-5]\d))"
_DURATION = (
    r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)"
)


def _matches(pattern: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, text, re.ASCII)


def _date(text: str) -> object:
    return _matches(r"\d{4}-\d\d-\d\d", text) and date.fromisoformat(text)


def _time(text: str) -> object:
    if not (found := _matches(_TIME, text)):
        return False
    hour, minute, second, sign, offset_hours, offset_minutes = found.groups("0")
    offset = (int(offset_hours) * 60 + int(offset_minutes)) * (-1 if sign == "-" else 1)
    # A leap second comes only in the last minute of a day in UTC.
    return second != "60" or (int(hour) * 60 + int(minute) - offset + 1) % (24 * 60) == 0


def _date_time(text: str) -> object:
    return _date(text[:10]) and text[10:11] in ("T", "t") and _time(text[11:])


def _hostname(text: str) -> object:
    return len(text) <= 253 and _matches(rf"{_LABEL}(?:\.{_LABEL})*", text)


def _ipv6(text: str) -> object:
    return "%" not in text and ipaddress.IPv6Address(text)


def _email(text: str) -> object:
    mailbox, _, domain = text.rpartition("@")
    if len(mailbox) > 64 or not _matches(_MAILBOX, mailbox):
        return False
    if literal := _matches(r"\[(IPv6:)?(.*)\]", domain):
        return _ipv6(literal[2]) if literal[1] else ipaddress.IPv4Address(literal[2])
    return _hostname(domain)


FORMATS: dict[str, Callable[[str], object]] = {
    "date": _date,
    "time": _time,
    "date-time": _date_time,
    "duration": lambda text: _matches(_DURATION, text),
    "email": _email,
    "hostname": _hostname,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": _ipv6,
    "uuid": lambda text: _matches(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", text),
}
"""Each gives something true for a text that fits. It may raise ValueError for one that does not."""

FORMATS_OF_TYPES = {
    name: check for name, check in FORMATS.items() if name not in ("time", "duration", "email")
} | {"date-time": lambda text: _date(text[:10])}
"""Python's types hold more than the RFCs, such as a time with no offset, and judge the rest."""
