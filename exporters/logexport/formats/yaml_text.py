"""YAML as plain values, within the limits of a side file."""

from __future__ import annotations

import re
from itertools import count
from typing import Any

import yaml

from logexport import limits
from logexport.errors import SourceError

_LARGEST_FILE = limits.MIB  # parsing YAML takes seconds a megabyte


def parse_yaml(data: bytes) -> Any:
    if len(data) > _LARGEST_FILE:
        raise limits.too_large("it", _LARGEST_FILE)
    try:
        _check_size(data)
        return _plain(yaml.safe_load(data), 0, count())
    except SourceError:
        raise
    except Exception as error:  # a tag such as `!!bool` makes PyYAML raise any kind
        raise SourceError(f"it is not valid YAML ({getattr(error, 'problem', error)})") from None


def _check_size(data: bytes) -> None:
    """With each alias written out, since a few can double a file again and again."""
    size = 0
    sizes: dict[str | None, int] = {}  # by anchor
    opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the size before it
    for number, event in enumerate(yaml.parse(data, yaml.SafeLoader)):
        match event:
            case yaml.CollectionStartEvent():
                opened.append((event.anchor, size))
                size += 1
            case yaml.CollectionEndEvent():
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            case yaml.ScalarEvent():
                sizes[event.anchor] = len(event.value) + 1
                size += sizes[event.anchor]
            case yaml.AliasEvent():
                size += sizes.get(event.anchor, 0)
        if number > 2 * limits.SIDE_FILE_VALUES:  # a value can have a key
            raise limits.too_many_values()
        if len(opened) > limits.NESTING:
            raise limits.too_deep()
        if size > _LARGEST_FILE:
            raise limits.too_large("with its aliases written out, it", _LARGEST_FILE)


def _plain(value: Any, depth: int, counter: count[int]) -> Any:
    if depth > limits.NESTING:
        raise limits.too_deep()
    if next(counter) > limits.SIDE_FILE_VALUES:
        raise limits.too_many_values()
    if isinstance(value, dict):
        return {str(key): _plain(inner, depth + 1, counter) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner, depth + 1, counter) for inner in value]
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}[eE]-\d{1,3}", value):
        return float(value)  # PyYAML wants a point in `5e-05`; the trainers do not
    is_plain = value is None or isinstance(value, int | float)
    return limits.printable_number(value) if is_plain else str(value)
