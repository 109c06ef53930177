"""A console log that a platform keeps as JSON, which the other JSON formats must not be given."""

from __future__ import annotations

import re

from logexport.formats.content import Content, Format
from logexport.model import Trace

# Every JSON file passes by here, so the readers are imported only for a likely one.
_SIGN = rb'"(?:log|data|@?message|textPayload)"\s*:\s*"'


def _recognises(content: Content) -> bool:
    if content.head[:1] not in (b"{", b"[") or not re.search(_SIGN, content.head[:4096]):
        return False
    from logexport.formats import console
    from logexport.formats.console.wrappers import is_wrapped

    return is_wrapped(content.head) and console.FORMAT.recognises(content)


def _read(content: Content) -> list[Trace]:
    from logexport.formats import console

    return console.FORMAT.read(content)


FORMAT = Format(_recognises, _read, lambda _: False)
