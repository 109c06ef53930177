"""What a tracker allows in names and values."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import NamedTuple

from logexport.model import prefixed, same_number


class Dialect(NamedTuple):
    """What a tracker allows in names and values. The defaults allow everything."""

    legal_name: Callable[[str], str] = str
    legal_param: Callable[[str], str] | None = None  # for params and tags, if it differs
    ignores_case: bool = False
    reserved: frozenset[str] = frozenset()
    longest_name: int = 250
    native_name: Callable[[str], str] = prefixed
    native_final_name: Callable[[str], str] = prefixed
    # What the tracker gives back for these values.
    stored_values: Callable[[array[float]], array[float]] = lambda values: values
    group_tag: str = "group"  # the tag that `--group` becomes
    default_group: Callable[[], str | None] = lambda: None  # one that the tracker's settings give

    def stores_alike(self, one: float, other: float) -> bool:
        return same_number(*self.stored_values(array("d", [one, other])))


class Names(NamedTuple):
    curves: dict[str, str]
    finals: dict[str, str]
