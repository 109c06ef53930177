"""Console output as it was printed, out of what a platform has wrapped it in."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

from logexport import limits
from logexport.errors import SourceError
from logexport.formats.content import JSON_OPENING, Content
from logexport.formats.json_text import parse_json
from logexport.sources.files import size_of

# Docker's and Kaggle's fields hold what was written. The others hold a line, without its end.
_WRITTEN, _LINES = ("log", "data"), ("message", "@message", "textPayload")
_TIMES = ("time", "timestamp", "@timestamp")
_TEXT_FIELD = rb'"(%b)"\s*:\s*("(?:[^"\\\n]++|\\.)*+")' % "|".join(_WRITTEN + _LINES).encode()
_TIME_FIELD = rb'"(?:%b)"\s*:\s*"?(\d[^",}\n]{0,40})' % "|".join(_TIMES).encode()
_CSV_HEADING = rb'(?i)(?:[\w@." ]{0,99},){0,99}"?@?message"?(?:,[\w@." ]{0,99}){0,99}\r?\n'
_COLOUR = rb"\x1b\[[\d;]{0,20}m"
_SYSLOG_SIGNS = {b"#015": b"\r", b"#033": b"\x1b"}  # as in SageMaker's logs


def is_wrapped(head: bytes) -> bool:
    """Whether a file begins as a list of a log's entries does, in JSON or CSV."""
    if JSON_OPENING.match(head):
        is_another_format = b'"log_history"' in head or b'"cell_type"' in head
        return not is_another_format and bool(re.search(_TEXT_FIELD, head))
    return bool(re.match(_CSV_HEADING, head))


def unwrapped(content: Content) -> bytes:
    """The texts of the entries, the oldest first. A cloud's console lists the newest first."""
    if size_of(content.as_bytes()) > limits.WRAPPED_LOG_BYTES:
        raise limits.too_large("a console log in JSON or CSV", limits.WRAPPED_LOG_BYTES)
    data = content.as_utf8()(2 * limits.WRAPPED_LOG_BYTES)
    times: list[str] = []
    read = _json_texts if JSON_OPENING.match(content.head) else _csv_texts
    texts = list(read(data, times))
    if times and _is_later(times[0], times[-1]):
        texts.reverse()
    return "".join(texts).encode(errors="replace")


def as_printed(block: bytes) -> bytes:
    """Without colours, and with the control characters that a system log has spelled out."""
    if b"#0" in block:
        for spelled, character in _SYSLOG_SIGNS.items():
            block = block.replace(spelled, character)
    return re.sub(_COLOUR, b"", block) if b"\x1b" in block else block


def _json_texts(data: bytes, times: list[str]) -> Iterator[str]:
    """Fields are picked out of the text, so a log that is still being written can be read."""
    times += (time.decode(errors="replace") for time in re.findall(_TIME_FIELD, data))
    for field in re.finditer(_TEXT_FIELD, data):
        text = parse_json(field[2])
        yield text if field[1].decode() in _WRITTEN else _as_line(text)


def _csv_texts(data: bytes, times: list[str]) -> Iterator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.PIECE_BYTES))
    try:
        for row in csv.DictReader(io.StringIO(data.decode(errors="replace"), newline="")):
            fields = {name.lower(): text for name, text in row.items() if name and text}
            times += (fields[name] for name in _TIMES if name in fields)
            yield from (_as_line(fields[name]) for name in _LINES if name in fields)
    except csv.Error as error:
        raise SourceError(f"the file is not valid CSV ({error})") from None


def _as_line(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"


def _is_later(time: str, other: str) -> bool:
    """Each is a number, or a date that sorts as text."""
    try:
        return float(time) > float(other)
    except ValueError:
        return time > other
