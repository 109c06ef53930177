"""What an export records about itself in the destination. docs/architecture.md has the format."""

from __future__ import annotations

import binascii
import json
import zlib
from typing import Any, NamedTuple

from logexport.backends.dialect import Names
from logexport.errors import ExportError
from logexport.model import short_digest

VERSION = 3
KEY_PREFIX = "v"  # format 1's keys are hexadecimal

_FORMAT_1_FIELDS = ("digest", "points", "own_name", "natural_own_name", "arguments")


class Mark(NamedTuple):
    """To an exporter this is opaque, but for `key`, `start`, `end` and `training`."""

    key: str  # exporters find runs by it; it stays as long as the run does
    exported_points: int  # on the curves that passed the filters
    name: str
    run_name: str | None
    naming: str
    clock: str
    start: float
    origin: float  # the latest points have the time origin + elapsed,
    floor: float  # but none earlier than this
    end: float
    training: str
    replaces: list[list[str]]  # each `Stored.reference` to remove once this run is complete
    names: Names
    account: dict[str, Any]  # what the test for the same training needs

    @property
    def is_format_1(self) -> bool:
        return "seal" in self.account

    def encode(self) -> str:
        fields = self._asdict()
        bulk = zlib.compress(json.dumps([fields.pop("names"), fields.pop("account")]).encode())
        packed = binascii.b2a_base64(bulk, newline=False).decode()
        return json.dumps({"version": VERSION, **fields, "packed": packed})

    @property
    def seal(self) -> str:
        """Stored after the last point, this shows that the export with this mark is complete."""
        return str(self.account.get("seal") or short_digest(json.dumps(self)))

    @staticmethod
    def decode(text: str) -> Mark:
        """What follows the mark, such as the end of a longer one that it overwrote, is ignored."""
        try:
            fields = json.JSONDecoder().raw_decode(text)[0]
            version = fields.pop("version")
            if version > VERSION:
                raise ExportError("a newer logexport exported this run; upgrade logexport")
            names, account = _of_format_1(fields) if version == 1 else _unpack(fields.pop("packed"))
            return Mark(**{**fields, "names": Names(*names), "account": account})
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error):
            raise ExportError(
                "the mark of an earlier export is damaged; "
                "delete that run in the tracker and export again"
            ) from None


def _unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(binascii.a2b_base64(packed)))


def _of_format_1(fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    fields["names"] = _unpack(fields["names"])
    seal = short_digest(json.dumps(list(fields.values())))
    return fields["names"], {"seal": seal, **{key: fields.pop(key) for key in _FORMAT_1_FIELDS}}
