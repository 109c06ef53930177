"""The events of a file as the records that the Trainer logged.

The Trainer writes an event for each number. Parsing each with protobuf is slow, so the bytes of
a parsed record become a pattern, and later records that match it are unpacked in one call.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fastcrc.crc32 import iscsi as crc32c

from logexport import limits, tfrecord
from logexport.model import SUMMARY_KEYS, unprefixed
from logexport.normalize.keys import DATE, STAMPS, is_evaluation

Record = dict[str, float]

ARGUMENTS_TAG, MODEL_TAG = "args/text_summary", "model_config/text_summary"

_BLOCK = 1024 * 1024
_MOST_LAYOUTS = 32
# What the Trainer adds to a record after its epoch.
_TRAILING_KEYS = (*STAMPS, "train_tokens_per_second")
_DATE_AT, _STEP_AT = 1, 10  # within the payload of an event with one number
_WALL_TIME_KEY, _STEP_KEY, _SIMPLE_VALUE_KEY = 0x09, 0x10, 0x15  # the byte before each field


class _Event(NamedTuple):
    start: int
    end: int
    step: int
    date: float
    numbers: Record
    texts: dict[str, str]


class Announcement(NamedTuple):
    """What the callback writes when a launch begins."""

    date: float
    texts: dict[str, str]  # by tag


class _Layout(NamedTuple):
    """The bytes of a record with certain keys, and a step of a certain length."""

    pattern: re.Pattern[bytes]
    keys: tuple[str, ...]
    numbers: struct.Struct
    payloads: struct.Struct
    checksums: struct.Struct


class EventReader:
    def __init__(self) -> None:
        self.announcements: dict[int, Announcement] = {}  # by the row of the next record
        self.rows = 0  # the records so far, without those of `last_records`
        self.began: float | None = None
        self.is_damaged = False
        self.rest = b""
        self._layouts: list[_Layout] = []
        self._shapes_seen: set[tuple[object, ...]] = set()

    def records(self, stream: IO[bytes]) -> Iterator[list[Record]]:
        """In chunks, up to the end of the file or to where it is cut off or damaged."""
        yield from self.whole_records(stream)
        yield (last := self.last_records())
        self.rows += len(last)

    def whole_records(self, stream: IO[bytes]) -> Iterator[list[Record]]:
        """Without the last, if more of it may follow. Its bytes are left in `rest`."""
        self.rest = b""
        while not self.is_damaged and (block := stream.read(max(_BLOCK, len(self.rest)))):
            data = self.rest + block
            records, used = self._unpack(data, is_last=False)
            self.rest, self.rows = data[used:], self.rows + len(records)
            yield records
            if len(self.rest) > limits.PIECE_BYTES:
                raise limits.too_large("one event", limits.PIECE_BYTES)

    def last_records(self) -> list[Record]:
        """Half of a summary would pass for points."""
        records = [] if self.is_damaged else self._unpack(self.rest, is_last=True)[0]
        keys = records[-1].keys() - {DATE, "step"} if records else set()
        return records[:-1] if keys < SUMMARY_KEYS - {"train_loss"} else records

    def _unpack(self, data: bytes, is_last: bool) -> tuple[list[Record], int]:
        at, records = 0, []
        sums: list[int] = []
        stated: list[bytes] = []
        while at < len(data):
            for layout in self._layouts:
                if match := layout.pattern.match(data, at):
                    record = dict(
                        zip(layout.keys, layout.numbers.unpack_from(data, at), strict=False)
                    )
                    record["step"] = _varint(match[1])
                    records.append(record)
                    sums += map(crc32c, layout.payloads.unpack_from(data, at))
                    stated += layout.checksums.unpack_from(data, at)
                    at = match.end()
                    break
            else:
                if not (events := self._parse_record(data, at, is_last)):
                    break
                self._take_texts(events[0], self.rows + len(records))
                records += self._record_of(events, data)
                at = events[-1].end
        if sums and tfrecord.masked(sums) != b"".join(stated):
            self._layouts, self._shapes_seen, self.is_damaged = [], set(), False
            return self._unpack(data[: _sound_length(data)] + bytes(tfrecord.HEADER_BYTES), True)
        return records, at

    def _parse_record(self, data: bytes, at: int, is_last: bool) -> list[_Event]:
        """The events of the record that begins here, or none if the data may end within it."""
        events: list[_Event] = []
        keys: dict[str, None] = {}
        while event := self._parse_event(data, events[-1].end if events else at):
            if events and not self._continues(events[-1], keys, event, data):
                return events
            events.append(event)
            keys |= dict.fromkeys(event.numbers)
        return events if is_last or self.is_damaged else []

    def _continues(self, last: _Event, keys: dict[str, None], event: _Event, data: bytes) -> bool:
        if not (keys and event.numbers) or event.step != last.step or keys.keys() & event.numbers:
            return False
        key = next(iter(event.numbers))
        if key in _TRAILING_KEYS or "_mem_" in key:
            return True
        if key == "train_runtime":  # with the speed in tokens after it, it trails any record
            following = self._parse_event(data, event.end)
            if following and "train_tokens_per_second" in following.numbers:
                return True
        first = next((known for known in keys if known not in STAMPS), None)
        if first is None or "epoch" not in keys or next(iter(keys)) in STAMPS:
            return _family(key) == _family(first or key) or _family(key) == "train"
        return False

    def _parse_event(self, data: bytes, at: int) -> _Event | None:
        from tensorboard.compat.proto.event_pb2 import Event

        if len(data) < at + tfrecord.HEADER_BYTES:
            return None
        length = tfrecord.payload_length(data[at : at + tfrecord.HEADER_BYTES])
        end = at + tfrecord.HEADER_BYTES + (length or 0) + tfrecord.CHECKSUM_BYTES
        if length is not None and end > len(data):
            return None
        if length is None or (payload := tfrecord.sound_payload(data, at, length)) is None:
            self.is_damaged = True
            return None
        try:
            event = Event.FromString(payload)
        except Exception:  # protobuf's own error, or a tag that is not UTF-8
            self.is_damaged = True
            return None
        if self.began is None and 0 < event.wall_time < limits.LATEST_DATE:
            self.began = event.wall_time
        return _Event(at, end, event.step, event.wall_time, *self._values(event))

    def _take_texts(self, event: _Event, row: int) -> None:
        """A launch that logged nothing leaves its place to the next."""
        if ARGUMENTS_TAG in event.texts:
            self.announcements[row] = Announcement(event.date, dict(event.texts))
        elif MODEL_TAG in event.texts and row in self.announcements:
            self.announcements[row].texts[MODEL_TAG] = event.texts[MODEL_TAG]

    def _values(self, event: Any) -> tuple[Record, dict[str, str]]:
        numbers, texts = {}, {}
        for value in event.summary.value:
            key, tensor = unprefixed(value.tag) or value.tag, value.tensor
            if value.HasField("simple_value"):
                numbers[key] = value.simple_value
            elif len(floats := [*tensor.float_val, *tensor.double_val]) == 1:
                numbers[key] = floats[0]
            elif tensor.string_val:
                texts[value.tag] = tensor.string_val[0].decode(errors="replace")
        return numbers, texts

    def _record_of(self, events: list[_Event], data: bytes) -> list[Record]:
        numbers = {key: value for event in events for key, value in event.numbers.items()}
        if not numbers:
            return []
        # Only a shape that comes again is worth a pattern.
        shape = (*numbers, events[-1].end - events[0].start)
        if shape in self._shapes_seen and (layout := _layout(events, data)):
            self._layouts = [layout, *self._layouts[: _MOST_LAYOUTS - 1]]
        if len(self._shapes_seen) < 100 * _MOST_LAYOUTS:
            self._shapes_seen.add(shape)
        return [{DATE: events[0].date, **numbers, "step": events[0].step}]


def has_usable_dates(dates: Any) -> bool:
    return bool(min(dates) > 0 and max(dates) < limits.LATEST_DATE and sum(dates) > 0)


def _layout(events: list[_Event], data: bytes) -> _Layout | None:
    """None unless each event is a date, a step above 0 and one number, in the usual order."""
    step_length = (events[0].step.bit_length() + 6) // 7
    pattern: list[bytes] = []
    numbers = payloads = checksums = "<"
    for event in events:
        raw = data[event.start : event.end]
        payload = raw[tfrecord.HEADER_BYTES : -tfrecord.CHECKSUM_BYTES]
        values = [*event.numbers.values()]
        field_keys = payload[0], payload[_STEP_AT - 1], payload[-5]
        is_usual = field_keys == (_WALL_TIME_KEY, _STEP_KEY, _SIMPLE_VALUE_KEY)
        if len(values) != 1 or event.step <= 0 or not is_usual:
            return None
        step = rb"\1" if pattern else rb"([\x80-\xff]{%d}[\x00-\x7f])" % (step_length - 1)
        opening = raw[: tfrecord.HEADER_BYTES + _DATE_AT]
        tag = payload[_STEP_AT + step_length : -4]
        date = "8x" if pattern else "d"
        pattern += [re.escape(opening), b".{8}%c" % _STEP_KEY, step, re.escape(tag), b".{8}"]
        numbers += f"{len(opening)}x{date}{1 + step_length + len(tag)}xf4x"
        payloads += f"{tfrecord.HEADER_BYTES}x{len(payload)}s4x"
        checksums += f"{len(raw) - 4}x4s"
    keys = (DATE, *(key for event in events for key in event.numbers))
    structs = map(struct.Struct, (numbers, payloads, checksums))
    return _Layout(re.compile(b"".join(pattern), re.DOTALL), keys, *structs)


def _sound_length(data: bytes) -> int:
    """How many bytes there are before the first record whose checksum is wrong."""
    at = 0
    while (length := tfrecord.payload_length(data[at : at + tfrecord.HEADER_BYTES])) is not None:
        if tfrecord.sound_payload(data, at, length) is None:
            break
        at += tfrecord.HEADER_BYTES + length + tfrecord.CHECKSUM_BYTES
    return at


def _varint(data: bytes) -> int:
    number = 0
    for byte in reversed(data):
        number = number << 7 | byte & 0x7F
    return number


def _family(key: str) -> str:
    return key[:4] if is_evaluation(key) else "summary" if key in SUMMARY_KEYS else "train"
