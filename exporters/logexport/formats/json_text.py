"""JSON as the formats meet it: whole, cut off, or with other text around it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress
from typing import Any

import jiter

from logexport import limits
from logexport.errors import SourceError
from logexport.formats.content import BLOCK
from logexport.model import Aside
from logexport.normalize.table import Grid

_OPENING = r'\{[\s|]*"|\[[\s|]*\{'
IGNORED_TEXT = Aside("text or table marks around the JSON were ignored")


class JsonSyntaxError(SourceError):
    """The text is not JSON as it stands."""


class CutOffError(JsonSyntaxError):
    def __init__(self) -> None:
        super().__init__(
            "the file is cut off: its JSON ends early. "
            "If it is still being written or copied, try again when that is done"
        )


class InvalidJsonError(JsonSyntaxError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"the file is not valid JSON: line {line}: {cause}")
        self.line, self.cause = line, cause


def parse_json(data: bytes) -> Any:
    try:
        return jiter.from_json(data, cache_mode="keys")
    except ValueError as error:
        message = str(error)
    if message.startswith("recursion limit"):
        raise limits.too_deep()
    if message.startswith("EOF while parsing"):
        raise CutOffError
    raise JsonSyntaxError(f"the file is not valid JSON ({message.partition(' at line')[0]})")


def next_block_size(pending: bytes) -> int:
    """Small blocks stay in the processor's cache. A record that is still open asks for more."""
    return min(max(BLOCK, 2 * len(pending)), limits.PIECE_BYTES // 2)


def json_values(text: str) -> Iterator[Any]:
    """Each object or list of objects in a text, whatever stands between them."""
    decoder, opening = json.JSONDecoder(), re.compile(_OPENING)
    end = 0
    while match := opening.search(text, end):
        if end and text[end : match.start()].lstrip()[:1] in ("]", "}"):
            raise _invalid(text, end, "unexpected closing bracket")
        try:
            value, end = decoder.raw_decode(text, match.start())
        except RecursionError:
            raise limits.too_deep() from None
        except json.JSONDecodeError as error:
            rest = text[error.pos :].strip().removesuffix("```")
            if "\n" not in rest.strip() and not re.search(r"[\]}]", rest):
                raise CutOffError from None
            raise _invalid(text, error.pos, error.msg) from None
        except ValueError as error:
            raise _invalid(text, match.start(), "a number is too long") from error
        if re.search(r"[\]}\d],\s*$", text[max(0, match.start() - 40) : match.start()]):
            raise SourceError("the start of the JSON is missing; copy the whole file")
        yield value


def _invalid(text: str, position: int, cause: str) -> SourceError:
    return InvalidJsonError(text.count("\n", 0, position) + 1, cause)


def json_cells(keys: list[str], row: Sequence[str]) -> dict[str, Any] | None:
    """A table's cells are mostly JSON numbers, which jiter reads four times as fast as `float`."""
    try:
        values = jiter.from_json(f"[{','.join(filter(None, row))}]".encode())
        return dict(zip(compress(keys, row), values, strict=True))
    except ValueError:
        return None


def json_grid(keys: list[str], rows: list[list[str]]) -> Grid | None:
    """The same for many rows at once. None unless every cell is empty or has a plain value."""
    text = f",{','.join(chain.from_iterable(rows))},"
    if {len(keys)} != set(map(len, rows)) or any(sign in text for sign in '[{"'):
        return None
    filled = text.replace(",,", ",null,").replace(",,", ",null,") if ",," in text else text
    with suppress(ValueError):
        cells = jiter.from_json(f"[{filled[1:-1]}]".encode())
        return Grid(keys, cells) if len(cells) == len(keys) * len(rows) else None
    return None
