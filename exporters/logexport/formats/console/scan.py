"""Picks the Trainer's records, progress bars and announcements out of console output."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from logexport import limits
from logexport.errors import SourceError
from logexport.formats.console.arguments import PrintedArguments
from logexport.formats.console.wrappers import as_printed
from logexport.formats.python_text import parse_python
from logexport.normalize.keys import STAMPS
from logexport.normalize.printed import LOSS, SUMMARY
from logexport.normalize.rounding import alike
from logexport.normalize.values import to_number
from logexport.redact import printable

_RECORD = rb"\{'([^'\n]{1,200})': .*"
# Colab's output has no picture between the share and the count.
_BAR = re.compile(
    rb"%(?:\|[^|\r\n]{0,900}\|)? *(\d{1,15})/(\d{1,15}) \[[^\]\r\n]{0,900}\]( *\x1b?\[A)?"
)
_WIPE = re.compile(rb"[\r\n] {8,900}[\r\n]")
# A bar with a title is not the training's, unless the title says so. The rest are nodes' labels.
_TITLED = rb"(?<!Train)(?<!Training)(?<![\d\]>]): *\d{1,3}$"
_DATE = rb"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)"
_NUMBER = rb"(\d[\d,]{0,18}+)(?![\d,])"  # a data set with no length has 2**63 epochs, or none
_INTERVAL = rb"[= ](\d{1,18})(?:\.0)?[,\s]"  # among printed arguments, or in a command
# Each begins with four plain characters, so that it is searched for quickly.
_ANNOUNCEMENTS = {
    "start": rb"Running training \*()",  # its value is its line's date
    "completed": rb"Training completed\. Do not forget()",
    "examples": rb"Num examples = " + _NUMBER,
    "epochs": rb"Num Epochs = " + _NUMBER,
    "planned": rb"Total (?:optimization )?steps = " + _NUMBER,
    "batch": rb"Total (?:train )?batch size [^=\n]{0,80}= " + _NUMBER,
    "per_device_train_batch_size": rb"atch size per device = " + _NUMBER,
    "gradient_accumulation_steps": rb"ccumulation steps = " + _NUMBER,
    "resumed_from": rb"training from (?:checkpoint with epoch \d+ and )?global step " + _NUMBER,
    "checkpoint": rb"Saving model checkpoint to [^\r\n]{0,999}checkpoint-(\d{1,18})",
    "reached": rb"TrainOutput\(global_step=(\d{1,18})",
    "opened": rb"  0%[^\r\n/]{0,200} 0/(\d{1,15}) \[[^\]\r\n]{0,200}it/s\]",  # a bar
    "logging_steps": rb"logging_steps(?<=[\n-]logging_steps)" + _INTERVAL,
    "eval_steps": rb"eval_steps(?<=[\n-]eval_steps)" + _INTERVAL,
}
_RESULT_LINE = (
    rb"[ \t]*+[\r\n]++[^\r\n=]{0,200}?  [^\s=]{1,200}+ ++= ++\S{1,99}+"  # after any prefix
)
_RESULTS = rb"\*{5} (\w{1,99}) metrics \*{5}((?:%b){1,999})" % _RESULT_LINE
# What is the same on every node, and as a rule in no other record.
_OPENING = re.compile(rb"([^,]*(?:, 'grad_norm': [^,]*)?)(?:, 'learning_rate': [^,]*)?")
_NOT_ZERO = re.compile(rb"[1-9]")
_NEW_PROCESS = b"Process rank: "  # the first line of the scripts that list results
LAST_EPOCH = 1e9
_MOST_ANNOUNCEMENTS = 1_000_000
_LONGEST_LIST, _LONGEST_WIPE = 16_384, 4096  # bytes


class Bar(NamedTuple):
    done: int
    total: int


class Announcement(NamedTuple):
    row: int  # of the record that follows it
    name: str
    value: int


NO_BAR = Bar(-1, -1)


class Bars:
    """A list that takes sixteen bytes a bar."""

    def __init__(self) -> None:
        self.done, self.totals = array("q"), array("q")

    def add(self, bar: Bar) -> None:
        self.done.append(bar.done)
        self.totals.append(bar.total)


class Scan:
    """`records` fills the rest, with an item for each record where nothing else is said."""

    def __init__(self) -> None:
        self.series: list[str] = []
        self.epochs = array("d")
        self.dates: dict[int, float] = {}  # by row
        self.before, self.after = Bars(), Bars()
        # tqdm wipes its bar for each line that is written through it, and draws it again. That
        # shows each line's step even where the line itself is buffered, or in another file.
        self.redrawn, self.redrawn_rows = Bars(), array("q")
        self.exact = array("q")  # that count, if the line alone stands before it, or -1
        self.baselines: set[int] = set()  # the rows of evaluations before any training
        # Equal where several nodes print one record. A loss of 0 or NaN is not distinctive.
        self.fingerprints, self.is_distinctive = array("q"), bytearray()
        self.last_bar = NO_BAR
        self.announcements: list[Announcement] = []
        self.arguments = PrintedArguments()
        self.results: dict[int, dict[str, float]] = {}  # by the row of the summary before them
        self.has_four_digits = False  # transformers 5 prints its numbers so, in quotes
        self._wiped_at: int | None = None  # the row that followed, until the bar is drawn again
        self._summaries: list[int] = []  # rows
        self._listing: int | None = None  # the summary whose results are being listed
        self._logged: dict[str, Any] = {}  # the last record, if LLaMA-Factory's logger wrote it
        self._names: dict[bytes, str] = {}

    def records(self, read: Callable[[int], bytes]) -> Iterator[list[dict[str, Any]]]:
        records: list[dict[str, Any]] = []
        for block in map(as_printed, _blocks(read)):
            starts, position = list[int](), 0
            between = []  # what is no record, which is far less to search
            first_row = len(self.series)
            # With one kind of line break, the end of a line is found ten times as fast.
            lines = block.replace(b"\r", b"\n")
            for match in re.finditer(_RECORD, lines):
                self._take_bars(block, position, match.start())
                position = match.end()
                if (record := self._record(match, block)) is not None:
                    records.append(record)
                    between.append(block[starts[-1] if starts else 0 : match.start()])
                    starts.append(position)
            self._take_bars(block, position, len(block))
            rest = b"\n".join([*between, block[starts[-1] if starts else 0 :]])
            row_at = partial(_row_at, first_row, starts)
            self._take_announcements(block, rest, row_at)
            if b"=" in rest or b".py --" in rest:
                self.arguments.take(lines, row_at)
            if b" metrics *****" in rest or _NEW_PROCESS in rest:
                self._take_results(block, row_at)
            if len(self.series) > limits.CONSOLE_RECORDS:
                raise SourceError(
                    f"the output has more than the limit of {limits.CONSOLE_RECORDS:,} records"
                )
            yield records[:-1]
            records = records[-1:]  # the next line may add to it
        yield records
        while len(self.after.done) < len(self.series):
            self.after.add(NO_BAR)

    def _record(self, match: re.Match[bytes], block: bytes) -> dict[str, Any] | None:
        text, first_key = match[0], match[1]
        is_loss = _is_training_loss(first_key) and b"'learning_rate': " in text
        if first_key == b"epoch" or not (is_loss or b"'epoch': " in text) or b"'step': " in text:
            return None
        parsed = parse_python(text[: text.rfind(b"}") + 1].decode(errors="replace"))
        record = parsed if isinstance(parsed, dict) else {}
        epoch = to_number(record.get("epoch"))
        has_number = to_number(next(iter(record.values()), None)) is not None or "loss" in record
        if (epoch is None or not has_number) and (record or not is_loss):
            return None
        self.has_four_digits |= isinstance(record.get("epoch"), str)
        before = block[max(0, match.start() - 3) : match.start()]
        logged, self._logged = self._logged, record if before == b">> " else {}
        # Launched from its web page, LLaMA-Factory logs each loss just before the Trainer does.
        if logged and not self._logged and _has_same_loss(logged, record):
            logged.update(record)
            self.epochs[-1] = _checked(epoch)
            return None
        if first_key not in self._names and len(self._names) < limits.METRICS:
            name = LOSS if "loss" in record or is_loss else first_key.decode(errors="replace")
            self._names[first_key] = SUMMARY if first_key == b"train_runtime" else name
        if before.endswith(b" ") and (date := _date_before(block, match.start())):
            self.dates[len(self.series)] = date
        self._add(self._names.get(first_key, ""), record, text, _checked(epoch))
        return record

    def _add(self, series: str, record: dict[str, Any], text: bytes, epoch: float) -> None:
        if series == SUMMARY:
            self._summaries.append(len(self.series))
            text = str(record.get("train_loss")).encode()
        # Once it trains, the Trainer's epoch is a float.
        elif series != LOSS and repr(record.get("epoch")) in ("0", "'0'"):
            self.baselines.add(len(self.series))
        opening = _OPENING.match(text)
        assert opening
        self.fingerprints.append(hash((opening[0], epoch)))
        self.is_distinctive.append(bool(_NOT_ZERO.search(opening[1])))
        self.series.append(series)
        self.epochs.append(epoch)
        self.exact.append(-1)
        self.before.add(self.last_bar)

    def _take_bars(self, block: bytes, start: int, stop: int) -> None:
        found = _first_bar(block, start, stop)
        while found and len(self.after.done) < len(self.series):
            self.after.add(found[0])
        position = start
        while self._wiped_at is not None or (position := _next_wipe(block, position, stop)) >= 0:
            if self._wiped_at is None:
                self._wiped_at = len(self.series)
            if found and found[1] <= position:
                found = _first_bar(block, position, stop)
            if not found:
                break
            if self._wiped_at == len(self.series) - 1:
                self.exact[-1] = found[0].done
            self.redrawn.add(found[0])
            self.redrawn_rows.append(len(self.series))
            self._wiped_at, position = None, found[1]
        while (stop := block.rfind(b"%", start, stop)) >= 0:
            if last := _bar_at(block, stop):
                self.last_bar = last
                break

    def _take_announcements(self, block: bytes, rest: bytes, row_at: Callable[[int], int]) -> None:
        found = sorted(
            (match.start(), name, int(match[1].replace(b",", b"") or 0))
            for name, pattern in _ANNOUNCEMENTS.items()
            if pattern[:4] in rest
            for match in re.finditer(pattern, block)
            if name != "opened" or _bar_at(block, match.start() + 3)
        )
        for at, name, value in found[: _MOST_ANNOUNCEMENTS - len(self.announcements)]:
            value = int(_date_before(block, at) or 0) if name == "start" else value
            self.announcements.append(Announcement(row_at(at), name, value))

    def _take_results(self, block: bytes, row_at: Callable[[int], int]) -> None:
        """What `Trainer.log_metrics` lists. Its times, memory and flos are cut, and left out."""
        for match in re.finditer(_RESULTS + b"|" + _NEW_PROCESS, block):
            pairs = re.findall(r"(\S+) += +(\S+)", (match[2] or b"").decode(errors="replace"))
            listed = {printable(k): n for k, text in pairs if (n := to_number(text)) is not None}
            summaries = bisect_left(self._summaries, row_at(match.start()))
            row = self._summaries[summaries - 1] if summaries else None
            # A prediction lists no epoch, but follows a list that does. A later job lists none.
            if row is not None and "epoch" in listed:
                self._listing = row if alike(listed["epoch"], self.epochs[row]) else None
            elif row != self._listing or match[1] in (None, b"eval"):
                self._listing = None
            if self._listing is not None:
                own = self.results.setdefault(self._listing, {})
                own |= {k: n for k, n in listed.items() if not (k in STAMPS or k in own)}


def _is_training_loss(key: bytes) -> bool:
    """SetFit, for one, logs `embedding_loss` in its place."""
    return key == b"loss" or (key.endswith(b"_loss") and not key.startswith((b"eval", b"test")))


def _row_at(first_row: int, record_ends: list[int], at: int) -> int:
    """Of the record that follows this position in a block."""
    return first_row + bisect_right(record_ends, at)


def _date_before(block: bytes, at: int) -> float | None:
    """The one that a logger put at the start of this line, read as local time."""
    if dated := re.search(_DATE, block[max(0, at - 120) : at].rpartition(b"\n")[2]):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(dated[1].decode()).timestamp()
    return None


def _checked(epoch: float | None) -> float:
    """A line that another program's output has torn keeps its place, with no epoch."""
    return epoch if epoch is not None and 0 <= epoch < LAST_EPOCH else -1.0


def _has_same_loss(one: dict[str, Any], other: dict[str, Any]) -> bool:
    first, second = (to_number(record.get("loss")) for record in (one, other))
    return first is not None and second is not None and alike(first, second)


def _blocks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Each ends before a line break. A line too long for a record is cut."""
    pending = b""
    while block := read(limits.MIB):
        pending += block
        cut = max(pending.rfind(b"\n"), pending.rfind(b"\r")) - 1
        # A list of results stays in one piece, and so does a wipe.
        reach = max(0, cut - _LONGEST_LIST)
        if (results := pending.rfind(b" metrics *****", reach)) >= 0:
            cut = max(pending.rfind(end, 0, results) for end in (b"\r", b"\n")) - 1
        earliest = max(0, cut - _LONGEST_WIPE)
        while cut > earliest and pending[cut] in b" \r\n":
            cut -= 1
        if cut <= 0 and len(pending) < limits.SIDE_FILE_BYTES:
            continue
        cut = cut + 1 if cut > 0 else len(pending)
        yield pending[:cut]
        pending = pending[cut:]
    yield pending


def _next_wipe(block: bytes, start: int, stop: int) -> int:
    wipe = _WIPE.search(block, start, stop)
    return wipe.end() if wipe else -1


def _first_bar(block: bytes, start: int, stop: int) -> tuple[Bar, int] | None:
    """The first bar that may be the training's, and where it is."""
    while (start := block.find(b"%", start, stop) + 1) > 0:
        if bar := _bar_at(block, start - 1):
            return bar, start
    return None


def _bar_at(block: bytes, at: int) -> Bar | None:
    bar = _BAR.match(block, at)
    if not bar or bar[3]:  # the cursor goes back up after a bar below the training's
        return None
    before = block[max(0, at - 16) : at]
    is_titled = b":" in before and re.search(_TITLED, before)
    return None if is_titled else Bar(int(bar[1]), int(bar[2]))
