"""From values as the file has them to values as the kernel gets them.

`${VAR}` is expanded. What cannot be, and a bare `no` that might be meant as false, is a fault of
its own field. No fault repeats a value.
"""

import os
import re
from collections.abc import Iterable
from typing import Any

from llmbay import SettingsError, field_key
from llmbay_files import Document, parse_value, parse_yaml

FieldPath = tuple[str | int, ...]

_REFERENCE = re.compile(r"(?P<escaped>\$\$\{)|\$\{(?:(?P<variable>[A-Za-z_]\w*)\})?", re.ASCII)
_LITERAL = "for the characters themselves, write $${"
_AMBIGUOUS = "a bare yes, no, on or off is ambiguous here; write true or false, or put it in quotes"


class Values:
    def __init__(self, written: dict[str, Any], bare_words: Iterable[FieldPath] = ()) -> None:
        self.faults: dict[FieldPath, str] = {
            place: _AMBIGUOUS
            for place in sorted(bare_words, key=str)
            if "extrabody" in map(field_key, place[:-1])
        }
        self._variables: dict[str, str | None] = {}
        self.data: dict[str, Any] = self._expanded(written, ())

    @property
    def are_outdated(self) -> bool:
        return any(os.environ.get(name) != was for name, was in self._variables.items())

    def _expanded(self, value: Any, place: FieldPath) -> Any:
        if isinstance(value, dict):
            return {name: self._expanded(item, (*place, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._expanded(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return _REFERENCE.sub(lambda reference: self._replacement(reference, place), value)
        return value

    def _replacement(self, reference: re.Match[str], place: FieldPath) -> str:
        variable = reference["variable"]
        if reference["escaped"]:
            return "${"
        if variable is None:
            fault = f"expected ${{NAME}}, with nothing else between the braces; {_LITERAL}"
        elif field_key(place[-1]) == "apikeyenv" and re.search("(?i)(key|token|secret)$", variable):
            # The key would be taken for a name, and names are printed.
            fault = f"expected the name of a key, and not its value; write {variable} without ${{}}"
        elif (value := self._variables.setdefault(variable, os.environ.get(variable))) is None:
            fault = f"the variable {variable} is not set; export it or, {_LITERAL}"
        else:
            return value
        self.faults.setdefault(place, fault)
        return reference[0]


def typed_value(field: str, text: str) -> Any:
    """What a value on the command line means. It would be saved in quotes, so it is judged here."""
    value = parse_value(text)
    if text.isalpha() or text.startswith(("[", "{")):
        document = parse_yaml(f"value: {text}", "the value") or Document({}, {})
        if Values({}, [(*field.split("."), *place[1:]) for place in document.bare_words]).faults:
            raise SettingsError(f"""{field}: {_AMBIGUOUS} that the shell keeps, as in '"no"'""")
    return value
