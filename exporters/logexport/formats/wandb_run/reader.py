"""The records of a `.wandb` file as those that the Trainer logged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO, Any

import jiter
from google.protobuf.message import DecodeError

from logexport import callbacks, limits
from logexport.errors import ForeignFileError
from logexport.formats import tracker_runs
from logexport.formats.event_launches import Launch
from logexport.formats.settings import within_limits
from logexport.formats.wandb_run import messages
from logexport.model import SUMMARY_KEYS, TrackerRun
from logexport.normalize.keys import DATE
from logexport.wandb_framing import CutOffError, DamagedError, unframe

_CHUNK_VALUES = 20_000


class Reader:
    """A copy of it can go on from `offset` when the file has grown."""

    def __init__(self) -> None:
        self.run = TrackerRun("")
        self.launches: dict[int, Launch] = {}  # by the row of the next record
        self.offset = 0  # after the last whole record
        self.is_damaged = False
        self._rows = 0
        self._config: dict[str, Any] = {}  # the user's own, which holds for every launch
        self._finals: dict[str, Any] = {}  # the callback sends these ahead of their row
        self._date = 0.0  # of the latest row

    def records(self, stream: IO[bytes]) -> Iterator[list[callbacks.Record]]:
        """In chunks, up to the end of the file or to where it is cut off or damaged."""
        chunk: list[callbacks.Record] = []
        values = 0
        try:
            for data in unframe(stream, limits.PIECE_BYTES):
                if record := self._take(messages.Record.FromString(data)):
                    chunk.append(record)
                    values += len(record)
                if values >= _CHUNK_VALUES:
                    yield chunk
                    chunk, values = [], 0
            self.offset = stream.tell()
        except CutOffError as cut:  # it was killed, or is still being written
            [self.offset] = cut.args
        except (DamagedError, DecodeError):
            self.is_damaged = True
        yield chunk

    def _take(self, message: Any) -> callbacks.Record | None:
        if history := message.history:
            return self._record_of(history)
        if summary := message.summary:
            if b"train_" in summary or b"total_flos" in summary:
                self._take_summary(_values(messages.Items.FromString(summary).item))
        elif message.config:
            self._take_config(_values(messages.Items.FromString(message.config).item))
        elif message.run:
            self._take_run(messages.Run.FromString(message.run))
        return None

    def _record_of(self, history: bytes) -> callbacks.Record | None:
        names, values = _row(history)
        if not (record := callbacks.wandb_record(names, values)):
            return None
        date = values[names.index("_timestamp")] if "_timestamp" in names else None
        self._date = record[DATE] = date if isinstance(date, int | float) else self._date
        if self._finals:
            record, self._finals = record | self._finals, {}
        self._rows += 1
        return record

    def _take_summary(self, values: dict[str, Any]) -> None:
        """wandb also writes the whole summary again now and then, which logs nothing."""
        if values.keys() <= SUMMARY_KEYS:
            self._finals = self._finals | values

    def _take_config(self, values: dict[str, Any]) -> None:
        """Each Trainer of the process announces its arguments, and they all log into one run."""
        if callbacks.OWN_CONFIG_KEY in values:
            raise ForeignFileError("this run file is an export of logexport's own")
        config = within_limits(self._config | values)
        if not tracker_runs.are_trainers_arguments(values):
            self._config = config
        elif len(self.launches) >= limits.RUNS_IN_A_LOG:
            raise limits.too_many_runs()
        else:
            launch = Launch(0, tracker_runs.settings_of(config))
            self.launches = self.launches | {self._rows: launch}

    def _take_run(self, run: Any) -> None:
        labels = (tag.partition("=") for tag in run.tags)
        self.run = TrackerRun(
            id=run.run_id or self.run.id,
            name=run.display_name or self.run.name,
            group=run.run_group,
            tags={key: value for key, _, value in labels if key},
            began=self.run.began or _date_of(run.start_time.seconds),
        )
        self._take_config(_values(run.config.item))


def _row(history: bytes) -> tuple[list[str], list[Any]]:
    """A row's names and values. Parsing all values at once works unless one is nested or odd."""
    items = messages.Row.FromString(history).items
    keys, nested_keys, texts = items.key[:], items.nested_key[:], items.value_json[:]
    if len(texts) == len(keys) + len(nested_keys) and not (keys and nested_keys):
        values = _parsed(f"[{','.join(texts)}]")
        if values is not None and len(values) == len(texts):
            return keys or nested_keys, values
    by_name = _values(messages.Items.FromString(history).item)
    return list(by_name), list(by_name.values())


def _values(items: Iterable[Any]) -> dict[str, Any]:
    return {item.key or "/".join(item.nested_key): _parsed(item.value_json) for item in items}


def _parsed(text: str) -> Any:
    try:
        return jiter.from_json(text.encode())
    except ValueError:
        return None


def _date_of(seconds: int) -> float | None:
    return seconds if 0 < seconds < limits.LATEST_DATE else None
