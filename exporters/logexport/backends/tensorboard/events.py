"""The bytes of an event file.

Importing tensorboard's message classes takes a third of a small export, and filling them takes
most of a large one. So the fields are written by number, and a test holds every byte equal to
what those classes and tensorboard's own writer give.
"""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, starmap
from typing import IO

from fastcrc.crc32 import iscsi as crc32c

from logexport.backends import protocol, wire
from logexport.backends.protocol import Curves
from logexport.backends.tensorboard.fields import (
    AnyValue,
    Category,
    Chart,
    Event,
    HParamsData,
    Layout,
    LogMessage,
    MapEntry,
    Metadata,
    Multiline,
    PluginData,
    SessionLog,
    SessionStart,
    Shape,
    Summary,
    Tensor,
    Value,
)
from logexport.errors import ExportError
from logexport.model import Param
from logexport.tfrecord import CHECKSUM_BYTES, HEADER_BYTES, checksum, frame, masked, payload_length

_CHUNK_BYTES = 512 * 1024  # stays in the processor's cache while its columns are filled
_FEWEST_ROWS = 256


def file_version(time: float) -> bytes:
    return _event(time, wire.text(Event.FILE_VERSION, "brain.Event:2"))


def log_message(time: float, message: str) -> bytes:
    """An event that neither loader shows."""
    return _event(time, wire.nested(Event.LOG_MESSAGE, wire.text(LogMessage.MESSAGE, message)))


def session_start(time: float) -> bytes:
    """Makes a running TensorBoard forget what it has read of this folder."""
    return _event(
        time, wire.nested(Event.SESSION_LOG, wire.integer(SessionLog.STATUS, SessionLog.START))
    )


def hparams(time: float, values: Mapping[str, Param]) -> bytes:
    entries = (
        wire.nested(
            SessionStart.HPARAMS,
            wire.text(MapEntry.KEY, key),
            wire.nested(MapEntry.VALUE, _hparam(values[key])),
        )
        for key in sorted(values)
    )
    session = wire.nested(
        HParamsData.SESSION_START, *entries, wire.double(SessionStart.START_TIME, time)
    )
    nothing = wire.integer(Tensor.DTYPE, Tensor.FLOAT) + wire.nested(
        Tensor.SHAPE, wire.nested(Shape.DIM)
    )
    return _plugin_event(time, "_hparams_/session_start_info", "hparams", session, nothing)


def custom_scalars(time: float, charts: Sequence[protocol.Chart]) -> bytes:
    """TensorBoard merges the layouts of all runs, by the titles of categories and charts."""
    by_category: dict[str, list[bytes]] = defaultdict(list)
    for category, title, pattern in charts:
        lines = wire.nested(Chart.MULTILINE, wire.text(Multiline.TAG, pattern))
        by_category[category].append(
            wire.nested(Category.CHART, wire.text(Chart.TITLE, title), lines)
        )
    layout = b"".join(
        wire.nested(Layout.CATEGORY, wire.text(Category.TITLE, title), *own)
        for title, own in by_category.items()
    )
    return _plugin_event(time, "custom_scalars__config__", "custom_scalars", b"", _string(layout))


def text(time: float, step: int, tag: str, markdown: str) -> bytes:
    return _plugin_event(time, tag, "text", b"", _string(markdown.encode()), step)


def scalars(curves: Curves) -> Iterator[bytearray]:
    """An event for each step. Those whose steps take equally many bytes share one template."""
    start = 0
    for step_bytes in range(10):
        stop = bisect_left(curves.steps, 1 << 7 * step_bytes)
        if start < stop:
            yield from _fill_template(curves, start, stop, step_bytes)
        start = stop


def as_float32(values: array[float]) -> bytes:
    try:
        return struct.Struct(f"{len(values)}f").pack(*values)
    except OverflowError:  # newer Pythons refuse to round 1e300 to infinity here
        return array("f", values).tobytes()


def read_records(file: IO[bytes]) -> Iterator[bytes]:
    while header := file.read(HEADER_BYTES):
        length = payload_length(header)
        payload = file.read(length or 0)
        if length is None or file.read(CHECKSUM_BYTES) != checksum(payload):
            raise ExportError(f"{file.name} is damaged; delete its folder and export again")
        yield payload


def _fill_template(curves: Curves, start: int, stop: int, step_bytes: int) -> Iterator[bytearray]:
    values = list(map(_blank_value, curves.columns))
    template = _event(0.0, wire.nested(Event.SUMMARY, *values), curves.steps[start])
    size = len(template)
    time_at = HEADER_BYTES + 1
    step_at = time_at + 8 + 1
    value_ends = accumulate(map(len, values[1:]), initial=size - 4 - sum(map(len, values[1:])))
    value_offsets = [end - 4 for end in value_ends]

    payload = struct.Struct(f"{HEADER_BYTES}x{size - HEADER_BYTES - 4}s4x")

    rows = max(_FEWEST_ROWS, _CHUNK_BYTES // size)
    for low in range(start, stop, rows):
        high = min(low + rows, stop)
        chunk = bytearray(template) * (high - low)
        _scatter(chunk, size, time_at, curves.times[low:high].tobytes(), 8)
        for position, group in enumerate(_varint_bytes(curves.steps[low:high], step_bytes)):
            chunk[step_at + position :: size] = group
        for offset, column in zip(value_offsets, curves.columns.values(), strict=True):
            _scatter(chunk, size, offset, as_float32(column[low:high]), 4)
        sums = list(starmap(crc32c, payload.iter_unpack(chunk)))
        _scatter(chunk, size, size - 4, masked(sums), 4)
        yield chunk


@lru_cache(maxsize=4096)  # the runs of a folder have the same tags
def _blank_value(tag: str) -> bytes:
    return wire.nested(Summary.VALUE, wire.text(Value.TAG, tag), wire.single(Value.SIMPLE_VALUE, 0))


def _scatter(chunk: bytearray, stride: int, offset: int, data: bytes, width: int) -> None:
    for position in range(width):
        chunk[offset + position :: stride] = data[position::width]


def _varint_bytes(numbers: array[int], length: int) -> Iterator[bytes]:
    """The first byte of each number's varint, then the second, and so on."""
    data = numbers.tobytes()
    for position in range(length):
        byte, bit = divmod(7 * position, 8)
        # Seven bits lie in one byte of a number, or reach into the next.
        low = data[byte::8].translate(_shifted(bit, 0x80 * (position < length - 1)))
        if bit > 1:
            high = data[byte + 1 :: 8].translate(_shifted(bit - 8, 0))
            low = (int.from_bytes(low) | int.from_bytes(high)).to_bytes(len(numbers))
        yield low


@cache
def _shifted(right: int, flag: int) -> bytes:
    """A table for `translate`, of each byte's seven bits after a shift."""
    return bytes(byte << 8 >> 8 + right & 0x7F | flag for byte in range(256))


def _event(time: float, content: bytes, step: int = 0) -> bytes:
    payload = (
        wire.double(Event.WALL_TIME, time)
        + (wire.integer(Event.STEP, step) if step else b"")
        + content
    )
    return frame(payload)


def _plugin_event(
    time: float, tag: str, plugin: str, content: bytes, tensor: bytes, step: int = 0
) -> bytes:
    own = wire.text(PluginData.NAME, plugin) + wire.nested(PluginData.CONTENT, content) * bool(
        content
    )
    metadata = wire.nested(Value.METADATA, wire.nested(Metadata.PLUGIN_DATA, own))
    value = wire.text(Value.TAG, tag) + wire.nested(Value.TENSOR, tensor) + metadata
    return _event(time, wire.nested(Event.SUMMARY, wire.nested(Summary.VALUE, value)), step)


def _string(content: bytes) -> bytes:
    scalar = wire.integer(Tensor.DTYPE, Tensor.STRING) + wire.nested(Tensor.SHAPE)
    return scalar + wire.nested(Tensor.STRING_VAL, content)


def _hparam(value: Param) -> bytes:
    if isinstance(value, bool):
        return wire.integer(AnyValue.BOOL, value)
    if isinstance(value, int | float):
        return wire.double(AnyValue.NUMBER, value)
    return wire.text(AnyValue.STRING, str(value))
