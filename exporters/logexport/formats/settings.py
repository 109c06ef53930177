"""The files beside a log: training arguments, model settings and final results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from logexport import limits
from logexport.errors import SourceError
from logexport.formats.content import check_lfs_pointer
from logexport.formats.json_text import parse_json
from logexport.formats.pickles import read_arguments
from logexport.model import Settings
from logexport.sources.files import File, size_of


def read_settings(files: Mapping[str, File], notes: list[str]) -> dict[str, Settings]:
    """The content of each file that can be read. The others cost a note."""
    contents: dict[str, Settings] = {}
    for name, file in files.items():
        try:
            contents[name] = _read(file)
        except OSError as error:
            # It was there when it was listed, so its checkpoint has been rotated away.
            is_gone = isinstance(error, FileNotFoundError) and file.modified is not None
            notes += [f"{name} was not read: {error.strerror}"] * (not is_gone)
        except (SourceError, UnicodeError) as error:
            notes.append(f"{name} was not read: {error}")
    return contents


def parse_json_settings(data: bytes) -> dict[str, Any]:
    return within_limits(parse_json(data.decode(json.detect_encoding(data)).encode()))


def _read(file: File) -> dict[str, Any]:
    with file.open() as stream:
        if size_of(stream) > limits.SIDE_FILE_BYTES:
            raise limits.too_large("it", limits.SIDE_FILE_BYTES)
        data = stream.read(limits.SIDE_FILE_BYTES)
    check_lfs_pointer(data)
    if file.name.endswith(".bin"):
        return read_arguments(data)
    if file.name.endswith(".yaml"):
        from logexport.formats.yaml_text import parse_yaml  # PyYAML is slow to import

        return within_limits(parse_yaml(data))
    return parse_json_settings(data)


def within_limits(content: object) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise SourceError("it holds no settings by name")
    if next(islice(_values(content), limits.SIDE_FILE_VALUES, None), None):
        raise limits.too_many_values()
    limits.check_nesting(content)
    return content


def _values(value: object) -> Iterator[bool]:
    """One item for each value at any depth."""
    yield True
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
