"""The event files that the Trainer's TensorBoard callback writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from itertools import takewhile

from logexport import limits, tfrecord
from logexport.errors import ForeignFileError, NoRunError, SourceError
from logexport.formats.bookmarks import go_to_bookmark, set_bookmark
from logexport.formats.content import BLOCK, Content, Format
from logexport.formats.event_launches import Launch, traces_of_launches
from logexport.formats.event_records import (
    ARGUMENTS_TAG,
    MODEL_TAG,
    Announcement,
    EventReader,
    Record,
)
from logexport.formats.objects import without_placeholders
from logexport.formats.settings import parse_json_settings
from logexport.model import EVENTS, Identity, Settings, Trace, short_digest
from logexport.normalize.table import Table, tabulate
from logexport.sources import layout
from logexport.sources.files import File
from logexport.sources.layout import ARGUMENTS, MODEL

_NO_MARKS = "this event file has neither the arguments nor the losses of a Trainer"
_MARKS = (ARGUMENTS_TAG.encode(), b"train/epoch", b"eval/samples_per_second")
_DAMAGED = "the event file is damaged; what comes before is kept. If it is a copy, copy it again"
_TEXTS = {ARGUMENTS_TAG: ARGUMENTS, MODEL_TAG: MODEL}


def _recognises(content: Content) -> bool:
    return tfrecord.payload_length(content.first_bytes[: tfrecord.HEADER_BYTES]) is not None


def _read(content: Content) -> list[Trace]:
    if tfrecord.OWN_FILES in content.file.name:
        raise ForeignFileError("this event file is an export of logexport's own")
    if not any(mark in content.first_bytes for mark in _MARKS):
        raise ForeignFileError(_NO_MARKS)
    files = _launch(content)
    reader, table = _tabulated(files)
    _check_marks(table, has_arguments=bool(reader.announcements))
    if len(reader.announcements) > limits.RUNS_IN_A_LOG:
        raise limits.too_many_runs()
    launches = {row: _launch_of(own) for row, own in reader.announcements.items()}
    writer = layout.event_writer(content.file.name)
    names = frozenset(short_digest(file.name) for file in files)
    identity = Identity(
        launches=frozenset((name, 0) for name in names),
        event_files=names,
        processes=frozenset([short_digest(writer[0])] if writer else []),
    )
    traces = [
        trace._replace(identity=identity._replace(kinds=trace.identity.kinds))
        for trace in traces_of_launches(table, launches, reader.began, EVENTS)
    ]
    return [trace.noting(_DAMAGED) if reader.is_damaged else trace for trace in traces]


FORMAT = Format(_recognises, _read, _recognises)


def _first_of_launch(file: File, beside: Mapping[str, File]) -> File:
    """`evaluate()` after `train()` opens a further file, without the arguments."""
    family = _same_process(file, beside)
    earlier = family[: [member.name for member in family].index(file.name) + 1]
    if len(earlier) == 1:
        return file
    return next((member for member in reversed(earlier) if _has_arguments(member)), file)


def _launch(content: Content) -> list[File]:
    first = _first_of_launch(content.file, content.beside)
    family = _same_process(first, content.beside)
    later = family[[member.name for member in family].index(first.name) + 1 :]
    if not later or not _has_arguments(first):
        return [first]
    return [first, *takewhile(lambda member: not _has_arguments(member), later)]


def _same_process(file: File, beside: Mapping[str, File]) -> list[File]:
    """The files that this one's process wrote into its folder, in the order of writing."""
    if not (own := layout.event_writer(file.name)):
        return [file]
    family = {
        (layout.launch_time(name), writer[1], name): member
        for name, member in {**beside, file.name: file}.items()
        if (writer := layout.event_writer(name)) and writer[0] == own[0]
    }
    return [family[order] for order in sorted(family)]


def _has_arguments(file: File) -> bool:
    with suppress(OSError, SourceError), file.open() as stream:
        return ARGUMENTS_TAG.encode() in stream.read(BLOCK)
    return False


def _tabulated(files: list[File]) -> tuple[EventReader, Table]:
    """Only a launch's first file grows long, so only that has a bookmark."""
    first, *later = files
    with first.open() as stream:
        mark = go_to_bookmark(first, stream)
        reader: EventReader = copy(mark.state) if mark else EventReader()
        table = tabulate(reader.whole_records(stream), {}, mark and mark.table)
        if not reader.is_damaged:
            set_bookmark(first, stream, stream.tell() - len(reader.rest), table, copy(reader))
    rest = [reader.last_records()]
    reader.rows += len(rest[0])
    rest += [chunk for file in later for chunk in _records(reader, file)]
    return reader, tabulate(rest, {}, table) if any(rest) else table


def _records(reader: EventReader, file: File) -> Iterator[list[Record]]:
    with file.open() as stream:
        yield from reader.records(stream)


def _check_marks(table: Table, has_arguments: bool) -> None:
    # A Trainer that has not trained has no epoch to log beside an evaluation.
    has_stamp = "epoch" in table.columns or "eval_samples_per_second" in table.columns
    has_marks = has_stamp and any(key.endswith("loss") for key in table.columns)
    if not has_arguments and not has_marks:
        raise ForeignFileError(_NO_MARKS)
    if not table.length:
        raise NoRunError("the event file has no numbers: training stopped before it logged any")


def _launch_of(announcement: Announcement) -> Launch:
    texts = announcement.texts
    settings = {role: _settings(texts[tag]) for tag, role in _TEXTS.items() if tag in texts}
    return Launch(announcement.date, {role: own for role, own in settings.items() if own})


def _settings(text: str) -> Settings:
    if len(text) <= limits.SIDE_FILE_BYTES:
        with suppress(SourceError):
            return without_placeholders(parse_json_settings(text.encode()))
    return {}
