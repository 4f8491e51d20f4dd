"""Read the rows of a JSON file: one on each line, or the items of one array."""

import json
import re
from itertools import chain

import msgspec

from ._errors import BatchError, other_format
from ._fields import Fields, Rows
from ._text import TextFile

_MAX_ARRAY = 256 * 2**20  # characters, all of which are held in memory
_SPACE = re.compile(r"\s*")
_ADVICE = (
    'Write one object on each line, such as {"prompt": "Hi"}, or one array of them. '
    "For a table, or plain lines under the heading prompt, name the file *.csv."
)
_OTHER_SUFFIXES = {".yaml": "YAML", ".yml": "YAML", ".toml": "TOML", ".xml": "XML"}


def json_rows(text: TextFile, suffix: str) -> Rows:
    lines = ((number, line) for number, line in enumerate(text.lines(), 1) if line.strip())
    if not (first := next(lines, None)):
        return
    number, line = first
    if suffix in _OTHER_SUFFIXES and isinstance(_row(line), str):
        raise other_format(text.path, _OTHER_SUFFIXES[suffix])
    if line.lstrip().startswith("["):
        yield from _items(_whole_array(text, line), number)
    elif line.strip() == "{":
        yield number, f"this object is spread over several lines. {_ADVICE}"
    else:
        yield from ((number, _row(line)) for number, line in chain([first], lines))


def _row(text: str) -> Fields | str:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"{text.strip()[:40]!r}: {error}. {_ADVICE}"
    if isinstance(value, str):
        return {"prompt": value}
    return value if isinstance(value, dict) else f"this is not a JSON object. {_ADVICE}"


def _whole_array(text: TextFile, first_line: str) -> str:
    pieces, size = [first_line], len(first_line)
    while piece := text.read(2**20):
        pieces.append(piece)
        size += len(piece)
        if size > _MAX_ARRAY:
            raise BatchError(
                f"{text.path} is a JSON array of over {_MAX_ARRAY:,} characters. "
                "Write it as JSONL, which may have any size."
            )
    return "".join(pieces)


def _items(array: str, first_line: int) -> Rows:
    """The standard decoder only finds where items end, so that a row reads as it does in JSONL."""

    def after_space(position: int) -> int:
        space = _SPACE.match(array, position)
        assert space
        return space.end()

    decoder = json.JSONDecoder(parse_int=str)
    line, counted = first_line, 0
    position = after_space(array.index("[") + 1)
    try:
        while not array.startswith("]", position):
            line, counted = line + array.count("\n", counted, position), position
            _, end = decoder.raw_decode(array, position)
            yield line, _row(array[position:end])
            position = after_space(end)
            if array.startswith(",", position):
                position = after_space(position + 1)
            elif not array.startswith("]", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", array, position)
        if (position := after_space(position + 1)) < len(array):
            raise json.JSONDecodeError("More follows the array", array, position)
    except json.JSONDecodeError as error:
        fault = f"the JSON breaks at column {error.colno}: {error.msg}. {_ADVICE}"
        yield first_line + error.lineno - 1, fault
    except RecursionError:
        yield line, "this item is nested too deeply. Flatten it."
