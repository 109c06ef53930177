"""What a format is, and the open file that it is given."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import IO, NamedTuple

from logexport.errors import LfsPointerError
from logexport.model import Trace
from logexport.sources.files import FIRST_BYTES, File

BLOCK = FIRST_BYTES
JSON_OPENING = re.compile(rb'(?:\[\s*)?\{\s*"')  # of an object, or a list of them


class Intervals(NamedTuple):
    """How many steps lie between two losses, and between two evaluations."""

    logging: int | None = None
    evaluation: int | None = None


class Content:
    """A file that can be read from its start again and again."""

    def __init__(
        self,
        file: File,
        stream: IO[bytes],
        beside: Mapping[str, File],
        in_checkpoint: bool,
        intervals: Intervals,
    ) -> None:
        self.file, self.beside, self.in_checkpoint = file, beside, in_checkpoint
        self.intervals = intervals  # as the user gave them
        self._stream = stream
        self.first_bytes = self.as_bytes().read(BLOCK)
        self._encoding = json.detect_encoding(self.first_bytes[:4])
        self.is_utf8 = self._encoding == "utf-8"

    @cached_property
    def head(self) -> bytes:
        """The start of the text, as UTF-8."""
        if self.is_utf8:
            return self.first_bytes.lstrip()
        return self.first_bytes.decode(self._encoding, errors="replace").encode().lstrip()

    def of(self, file: File, stream: IO[bytes]) -> Content:
        """Another file of the same folder."""
        return Content(file, stream, self.beside, self.in_checkpoint, self.intervals)

    def as_bytes(self) -> IO[bytes]:
        self._stream.seek(0)
        return self._stream

    def as_utf8(self) -> Callable[[int], bytes]:
        if self.is_utf8:
            return self.as_bytes().read
        return codecs.EncodedFile(self.as_bytes(), "utf-8", self._encoding).read

    @contextmanager
    def as_text(self) -> Iterator[IO[str]]:
        text = io.TextIOWrapper(self.as_bytes(), self._encoding, newline="")
        try:
            yield text
        finally:
            text.detach()


class Format(NamedTuple):
    recognises: Callable[[Content], bool]
    read: Callable[[Content], list[Trace]]
    # Whether a file that a search has found, under a name that is not standard, is a Trainer's.
    has_marks: Callable[[Content], bool]


def check_lfs_pointer(first_bytes: bytes) -> None:
    if first_bytes.startswith(b"version https://git-lfs"):
        raise LfsPointerError
