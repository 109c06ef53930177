"""The layout of a `.wandb` file: a header, then records in LevelDB's log format."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from logexport.errors import ExportError

_FILE_HEADER = b":W&B\xe1\xbe\x00"
_BLOCK = 32768
_PIECE_HEADER = struct.Struct("<IHB")  # checksum, length, kind
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_KIND_CHECKSUMS = [zlib.crc32(bytes([kind])) for kind in range(5)]


def frame(records: Iterable[bytes]) -> Iterator[bytes]:
    yield _FILE_HEADER
    room = _BLOCK - len(_FILE_HEADER)
    for record in records:
        start, kinds = 0, (_FIRST, _WHOLE)
        while start < len(record):
            if room < _PIECE_HEADER.size:
                yield bytes(room)
                room = _BLOCK
            piece = record[start : start + room - _PIECE_HEADER.size]
            start += len(piece)
            yield _piece(piece, kinds[start == len(record)])
            kinds = (_MIDDLE, _LAST)
            room -= _PIECE_HEADER.size + len(piece)


def unframe(file: IO[bytes]) -> Iterator[bytes]:
    damaged = ExportError(f"{file.name} is damaged; delete its folder and export again")
    if file.read(len(_FILE_HEADER)) != _FILE_HEADER:
        raise damaged
    pieces, room = [], _BLOCK - len(_FILE_HEADER)
    while header := file.read(min(room, _PIECE_HEADER.size)):
        room -= len(header)
        if len(header) == _PIECE_HEADER.size:
            _, length, kind = _PIECE_HEADER.unpack(header)
            pieces.append(file.read(length))
            room -= length
            if kind > _LAST or not _piece(pieces[-1], kind).startswith(header):
                raise damaged
            if kind in (_WHOLE, _LAST):
                yield b"".join(pieces)
                pieces = []
        room = room or _BLOCK
    if pieces:
        raise damaged


def _piece(data: bytes, kind: int) -> bytes:
    return _PIECE_HEADER.pack(zlib.crc32(data, _KIND_CHECKSUMS[kind]), len(data), kind) + data
