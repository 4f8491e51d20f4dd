"""Check JSON that a model wrote against a JSON Schema, and fill in its defaults.

Only references within the schema are followed, so checking never opens a connection.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec
lazy from jsonschema.protocols import Validator

from .._core.errors import LLMError
from .backtracking import TooSlow
from .formats import FORMATS, FORMATS_OF_TYPES
from .json_text import too_deep
from .places import places
from .problems import Mismatch, problems
from .references import map_subschemas, reachable
from .rewrites import FillDefaults, Fits, Mend, Rewrite
from .shape import fault_of
lazy from . import validator


class Schema:
    def __init__(self, schema: Mapping[str, Any], owner: str, *, of_type: bool = False) -> None:
        """Refuses an invalid schema. With `of_type`, a Python type has the last word on formats."""
        self._owner, self.of_type = owner, of_type
        try:
            self.root: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(dict(schema)))
            """A copy, so that the schema that is sent stays the one that is checked against."""
            fault = fault_of(self.root)
        except RecursionError:
            fault = "it is nested too deeply"
        except (TypeError, ValueError) as error:
            fault = f"it is not JSON ({error}). Write it as a JSON Schema"
        if fault:
            raise self._invalid(fault)

    def accepted(self, value: Any, *, null_means_absent: bool, keep_digits: bool = False) -> Any:
        """`value`, mended where its meaning is certain, or `Mismatch`."""
        with self._checking() as fits:
            if self._validator.is_valid(value):
                return value
            value = Mend(self._rules, fits, null_means_absent, keep_digits)(value, self._rules)
            if found := problems(self._validator, value):
                raise Mismatch(found)
            return value

    def may_break_a_format(self, value: Any) -> bool:
        """A quick look, after which `accepted` decides: another branch may take the text."""
        if not self._formats:
            return False
        try:
            return not all(
                check(text)
                for _, text, parts in places(self.root, value, str)
                for part in parts
                if (check := self._formats.get(part.get("format")))
            )
        except ValueError:
            return True

    def with_defaults(self, value: Any) -> Any:
        return self.rewritten(value, FillDefaults) if self._has_defaults else value

    def rewritten(self, value: Any, rewrite: type[Rewrite]) -> Any:
        with self._checking() as fits:
            return rewrite(self._rules, fits)(value, self._rules)

    @cached_property
    def _has_defaults(self) -> bool:
        return any("default" in node for node in reachable(self.root))

    @cached_property
    def _formats(self) -> dict[Any, Callable[[str], object]]:
        """The checks of those that the schema names."""
        named = [node.get("format") for node in reachable(self.root)]
        checks = FORMATS_OF_TYPES if self.of_type else FORMATS
        return {name: check for name, check in checks.items() if name in named}

    @cached_property
    def _rules(self) -> dict[str, Any]:
        return _without_dialect(self.root)

    @cached_property
    def _validator(self) -> Validator:
        return validator.make(self._rules, self.root.get("$schema", ""), self.of_type)

    @contextlib.contextmanager
    def _checking(self) -> Iterator[Fits]:
        try:
            with validator.one_check(self._validator):
                yield partial(validator.fits, self._validator)
        except RecursionError:
            raise too_deep() from None
        except TooSlow:
            message = "A text took too long to match against its pattern, so it is refused."
            raise Mismatch.of("invalid_value", message) from None
        except validator.BAD_REFERENCE as error:
            raise self._invalid(str(error).partition("\n")[0][:300]) from None

    def _invalid(self, reason: str) -> LLMError:
        return LLMError(f"The schema of {self._owner} is invalid: {reason}.", "invalid_request")


def _without_dialect(schema: dict[str, Any]) -> dict[str, Any]:
    """Wherever `$schema` was left in, it would bring back jsonschema's own keywords."""
    rules = map_subschemas(schema, _without_dialect)
    rules.pop("$schema", None)
    return rules
