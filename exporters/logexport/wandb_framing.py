"""The layout of a `.wandb` file: a header, then records in LevelDB's log format."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

BLOCK = 32768

FILE_HEADER = b":W&B\xe1\xbe\x00"
_PIECE_HEADER = struct.Struct("<IHB")  # checksum, length, kind
PIECE_HEADER_BYTES = _PIECE_HEADER.size
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_KIND_CHECKSUMS = [zlib.crc32(bytes([kind])) for kind in range(5)]


class DamagedError(ValueError):
    """The file is no run file from here on."""


class CutOffError(DamagedError):
    """The file ends within a record. The argument is the offset at which that begins."""


def frame(records: Iterable[bytes], at: int = 0) -> Iterator[bytes]:
    """A file's bytes from this offset on."""
    if not at:
        yield FILE_HEADER
    room = BLOCK - (at or len(FILE_HEADER)) % BLOCK
    for record in records:
        start, kinds = 0, (_FIRST, _WHOLE)
        while start < len(record):
            if room < PIECE_HEADER_BYTES:
                yield bytes(room)
                room = BLOCK
            piece = record[start : start + room - PIECE_HEADER_BYTES]
            start += len(piece)
            yield _piece(piece, kinds[start == len(record)])
            kinds = (_MIDDLE, _LAST)
            room -= PIECE_HEADER_BYTES + len(piece)


def record_after(file: IO[bytes], at: int) -> int:
    """Seeks the first record from the start of a block, or from the end of another record."""
    while True:
        room = -at % BLOCK
        file.seek(at := at + room if room < PIECE_HEADER_BYTES else at)
        header = file.read(PIECE_HEADER_BYTES).ljust(PIECE_HEADER_BYTES, b"\0")
        _, length, kind = _PIECE_HEADER.unpack(header)
        if kind not in (_MIDDLE, _LAST):
            return file.seek(at)
        at += PIECE_HEADER_BYTES + length


def unframe(file: IO[bytes], largest: float = math.inf) -> Iterator[bytes]:
    """The records from where the file stands. One that is larger than `largest` is damage."""
    if not file.tell() and (opening := file.read(len(FILE_HEADER))) != FILE_HEADER:
        raise CutOffError(0) if FILE_HEADER.startswith(opening) else DamagedError()
    pieces: list[bytes] = []
    at = record_start = file.tell()
    while True:
        if (room := BLOCK - at % BLOCK) < PIECE_HEADER_BYTES:  # the rest of the block is padding
            at, room = at + len(file.read(room)), BLOCK
        if len(header := file.read(PIECE_HEADER_BYTES)) < PIECE_HEADER_BYTES:
            break
        checksum, length, kind = _PIECE_HEADER.unpack(header)
        at += PIECE_HEADER_BYTES + length
        if kind > _LAST or PIECE_HEADER_BYTES + length > room or at - record_start > largest:
            raise DamagedError
        if len(piece := file.read(length)) < length:
            raise CutOffError(record_start)
        if zlib.crc32(piece, _KIND_CHECKSUMS[kind]) != checksum:
            raise DamagedError
        pieces.append(piece)
        if kind in (_WHOLE, _LAST):
            yield b"".join(pieces)
            pieces, record_start = [], at
    if pieces or header:
        raise CutOffError(record_start)


def _piece(data: bytes, kind: int) -> bytes:
    return _PIECE_HEADER.pack(zlib.crc32(data, _KIND_CHECKSUMS[kind]), len(data), kind) + data
