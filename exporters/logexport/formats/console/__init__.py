"""What the Trainer prints: a dict for each record, as a rule without its step."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator

from logexport import limits
from logexport.errors import NoLinesError
from logexport.formats.console.traces import read_console
from logexport.formats.console.wrappers import is_wrapped, unwrapped
from logexport.formats.content import BLOCK, JSON_OPENING, Content, Format
from logexport.formats.printed_history import find_history, traces_of_history
from logexport.model import Trace
from logexport.sources import layout
from logexport.sources.files import size_of

_RECORD = (
    rb"\{'(?:\w{0,99}loss': [^\r\n]{1,9999}'learning_rate"
    rb"|eval_[^\r\n]{1,9999}runtime|train_runtime)': "
    rb"[^\r\n]{0,9999}'epoch': "
)
# A script or a page that quotes a line indents it, or comments it out.
_QUOTED = rb"(?:^|[\r\n])(?:[ \t]+|[ \t]*(?:#|>|//|\.\.\.)[^\r\n]*|[^\r\n]*[=(\[\"`])$"
_PREAMBLE = limits.MIB  # downloads and warnings can come first


def _has_marks(content: Content) -> bool:
    if layout.is_code_or_readme(content.file.name) or content.head.startswith(b"#!"):
        return False
    if is_wrapped(content.head) or layout.is_console_name(content.file.name):
        is_thorough = layout.is_console_name(content.file.name) or b"'epoch': " in content.head
        return any(re.search(_RECORD, sample) for sample in _samples(content, is_thorough))
    return not content.head.startswith(b'{"') and _has_unquoted_record(content.as_utf8()(BLOCK))


def _recognises(content: Content) -> bool:
    if b"\0" in content.head[:1000]:
        return False
    is_errors = layout.other_stream(content.file.name, to_error=False) in content.beside
    if is_errors and not _has_own(content):
        return b"%|" in content.head or b"Running training" in content.head
    return _has_own(content, is_thorough=True)


def _read(content: Content) -> list[Trace]:
    try:
        return _read_lines(content)
    except NoLinesError:
        text = content.as_utf8()(limits.PIECE_BYTES + 1)
        if len(text) > limits.PIECE_BYTES:
            raise limits.too_large("a printed history", limits.PIECE_BYTES) from None
        if records := find_history(text.decode(errors="replace")):
            return traces_of_history(records)
        raise


def _read_lines(content: Content) -> list[Trace]:
    if is_wrapped(content.head):
        return read_console(io.BytesIO(unwrapped(content)).read, None, [content.intervals])
    name, beside = content.file.name, content.beside
    output, errors = (beside.get(layout.other_stream(name, to_error=to)) for to in (False, True))
    if not (other := errors or (output if not _has_own(content) else None)):
        return read_console(content.as_utf8(), None, [content.intervals])
    with other.open() as stream:
        reads = [content.as_utf8(), content.of(other, stream).as_utf8()]
        lines, bars = reads if errors else reads[::-1]
        return read_console(lines, bars, [content.intervals])


FORMAT = Format(_recognises, _read, _has_marks)


def _has_own(content: Content, is_thorough: bool = False) -> bool:
    if any(re.search(_RECORD, sample) for sample in _samples(content, is_thorough)):
        return True
    is_other_json = JSON_OPENING.match(content.head) and not is_wrapped(content.head)
    if not is_thorough or is_other_json:
        return False
    read = content.as_utf8()
    return any(re.search(_RECORD, block) for block in iter(lambda: read(limits.MIB), b""))


def _samples(content: Content, is_thorough: bool) -> Iterator[bytes]:
    yield content.head
    if is_thorough and (size := size_of(content.as_bytes())) > BLOCK:
        yield content.as_utf8()(_PREAMBLE)
        stream = content.as_bytes()
        stream.seek(size - BLOCK)
        yield stream.read(BLOCK)


def _has_unquoted_record(text: bytes) -> bool:
    starts = (match.start() for match in re.finditer(_RECORD, text))
    return any(
        not re.search(_QUOTED, text[max(0, at - 200) : at].replace(b"\x1b[A", b"")) for at in starts
    )
