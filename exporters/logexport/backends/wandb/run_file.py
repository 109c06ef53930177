"""An offline run's file: opening records, a row for each step, and an exit record.

The opening changes whenever the run grows. In a long run it fills whole blocks, so that the rows
behind it keep their framing and are copied as they are.
"""

from __future__ import annotations

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, groupby, islice, takewhile
from operator import itemgetter
from typing import IO, Any, NamedTuple

from wandb.proto.wandb_internal_pb2 import Record, RunRecord

from logexport.backends import wire
from logexport.backends.wandb import records, rows
from logexport.errors import ExportError
from logexport.wandb_framing import (
    BLOCK,
    PIECE_HEADER_BYTES,
    DamagedError,
    frame,
    record_after,
    unframe,
)

_HISTORY_RECORD = wire.opening(rows.HISTORY, 0)[:1]  # how the encoding of one begins
_UNUSED_FIELD = 2000  # of a Record, which every reader passes over
_LONG_RUN = 1000  # rows
_COPIED_AT_ONCE = 8 * BLOCK


class KeptRows(NamedTuple):
    """The rows of an earlier file. The open ones come last, and may get more values."""

    path: str = ""
    settled: range = range(0)  # offsets
    open_steps: Sequence[int] = ()


def kept_rows(path: str, first_new_step: float) -> KeptRows:
    with _opened(path) as file:
        ends = [file.tell() for _ in takewhile(lambda data: not _is_row(data), unframe(file))]
        start = record_after(file, ends[-1])
        stop = start if start % BLOCK else _row_before(file, start, first_new_step)
    return KeptRows(path, range(start, stop), list(map(_step_of, _rows(path, stop))))


def content(
    opening: list[bytes],
    kept: KeptRows,
    new_rows: Iterable[tuple[int, bytes]],
    ending: bytes,
    row_count: int,
) -> Iterator[bytes]:
    is_long = kept.settled or row_count >= _LONG_RUN
    yield (head := _filling_blocks(opening) if is_long else b"".join(frame(opening)))
    open_rows: Iterable[bytes] = ()
    if kept.path:
        open_rows = _rows(kept.path, kept.settled.stop)
        with open(kept.path, "rb") as file:
            file.seek(kept.settled.start)
            for at in kept.settled[::_COPIED_AT_ONCE]:
                yield file.read(min(_COPIED_AT_ONCE, kept.settled.stop - at))
    history = _joined(zip(kept.open_steps, open_rows, strict=True), new_rows)
    yield from frame(chain(history, [ending]), len(head) + len(kept.settled))


def has_mark(path: str) -> bool:
    with suppress(ExportError, OSError):
        run = Record.FromString(next(_records(path), b"")).run
        return bool(records.key_of(records.values_of(run.config.update)))
    return False


def has_mailbox_slot(path: str) -> bool:
    return bool(Record.FromString(next(_records(path))).control.mailbox_slot)


def opening_and_summary(path: str) -> tuple[RunRecord, dict[str, Any]]:
    run, summary = map(Record.FromString, islice(_records(path), 2))
    return run.run, records.values_of(summary.summary.update)


def row_values(path: str) -> Iterator[dict[str, str]]:
    for row in map(Record.FromString, _rows(path)):
        yield {item.key: item.value_json for item in row.history.item}


def project_of(path: str) -> str | None:
    """Of wandb's own file, whose run follows a header."""
    with suppress(ExportError, OSError):
        for record in map(Record.FromString, islice(_records(path), 2)):
            if record.HasField("run"):
                return str(record.run.project)
    return None


def _filling_blocks(records: list[bytes]) -> bytes:
    """The start of a file, with its last record padded to the end of a block."""
    gap = -sum(map(len, frame(records))) % BLOCK
    longest_opening = len(wire.opening(_UNUSED_FIELD, BLOCK))
    if gap < longest_opening:
        gap += BLOCK - PIECE_HEADER_BYTES
    padding = wire.nested(_UNUSED_FIELD, bytes(gap - longest_opening))
    data = b"".join(frame([*records[:-1], records[-1] + padding]))
    return data + bytes(-len(data) % BLOCK)


def _records(path: str, at: int = 0) -> Iterator[bytes]:
    with _opened(path) as file:
        file.seek(at)
        yield from unframe(file)


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except DamagedError:
        raise ExportError(f"{path} is damaged; delete its folder and export again") from None


def _rows(path: str, at: int = 0) -> Iterator[bytes]:
    return filter(_is_row, _records(path, at))


def _is_row(data: bytes) -> bool:
    return data.startswith(_HISTORY_RECORD)


def _step_of(row: bytes) -> int:
    return int(Record.FromString(row).history.step.num)


def _row_before(file: IO[bytes], start: int, step: float) -> int:
    """Where a row begins that is not after this step, as near the end as is quickly found."""
    last_block, distance = file.seek(0, os.SEEK_END) // BLOCK * BLOCK, BLOCK
    while last_block - distance > start:
        at = record_after(file, last_block - distance)
        if _is_row(data := next(unframe(file), b"")) and _step_of(data) <= step:
            return at
        distance *= 2
    return start


def _joined(*histories: Iterable[tuple[int, bytes]]) -> Iterator[bytes]:
    """Nothing is uploaded yet, so a late value can still join the row of its step."""
    for _, at_step in groupby(heapq.merge(*histories, key=itemgetter(0)), key=itemgetter(0)):
        data, *additions = map(itemgetter(1), at_step)
        for addition in map(Record.FromString, additions):
            row = Record.FromString(data)
            present = {item.key for item in row.history.item}
            row.history.item.extend(i for i in addition.history.item if i.key not in present)
            data = row.SerializeToString()
        yield data
