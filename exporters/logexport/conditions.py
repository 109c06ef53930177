"""The small languages of `--where`, and of the fields in names and tags."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from logexport.errors import OptionError
from logexport.model import Param
from logexport.redact import printable

Lookup = Callable[[str], Param]  # a run's field, or KeyError

_SUGGESTED = 3
_CONDITION = r"\s*([^<>=!]+?)\s*(<=|>=|!=|==?|<|>)\s*(.*?)\s*"
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FIELD = r"\{([A-Za-z_][\w./@-]*)(?::([\w.,%<>^+-]{1,8}))?\}"
_FIELD_OR_ESCAPED = r"\{\{[A-Za-z_][^{}]*\}\}|" + _FIELD


class Condition(NamedTuple):
    field: str
    sign: str
    text: str

    @staticmethod
    def parse(given: str) -> Condition:
        parts = re.fullmatch(_CONDITION, given)
        if not parts or parts[3].startswith(("<", ">", "=")):
            raise OptionError(
                f"'{given}' is no condition, such as training=finished or 'steps>=100'; "
                "a shell needs quotes around one with < or >"
            )
        if parts[2] in _ORDERS and as_number(parts[3]) is None:
            raise OptionError(f"in '{given}', {parts[2]} needs a number")
        return Condition(*parts.groups())

    def is_met_by(self, lookup: Lookup) -> bool:
        """A run that lacks the field meets no condition on it."""
        try:
            return self.holds(lookup(self.field))
        except KeyError:
            return False

    def holds(self, value: Param) -> bool:
        number, wanted = as_number(value), as_number(self.text)
        if self.sign in _ORDERS:
            return (
                number is not None
                and wanted is not None
                and bool(_ORDERS[self.sign](number, wanted))
            )
        if number is not None and wanted is not None:
            is_equal = number == wanted
        elif isinstance(value, str):
            is_equal = value == self.text or fnmatchcase(value, self.text)
        else:
            is_equal = fnmatchcase(str(value).lower(), self.text.lower())
        return is_equal != (self.sign == "!=")


def as_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return None if isinstance(value, bool) or "_" in str(value) else float(value)
    return None


def fields_in(template: str) -> list[str]:
    return [name for name, _ in re.findall(_FIELD_OR_ESCAPED, template) if name]


def fill(template: str, lookup: Lookup) -> str:
    """Raises KeyError for a field that has no value. Braces around anything else are text."""

    def filled(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0][1:-1]
        if (value := lookup(found[1])) is None:
            raise KeyError(found[1])
        with suppress(ValueError):
            return format(value, found[2] or "")
        return str(value)

    return re.sub(_FIELD_OR_ESCAPED, filled, template)


def unknown_field(name: str, known: Iterable[str]) -> str:
    """What to say of a field that no run has, with the nearest that some run does have."""
    return f"no run has the field '{printable(name)}'{suggestion(name, known)}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """The names that contain this one, the shortest first, or else those spelled like it."""
    from difflib import get_close_matches

    names = sorted(set(known), key=lambda own: (len(own), own))
    near = [own for own in names if name.lower() in own.lower()][:_SUGGESTED]
    by_ending = {own.rpartition("/")[2]: own for own in reversed(names)}
    alike = get_close_matches(name.rpartition("/")[2], by_ending, _SUGGESTED)
    near = near or [by_ending[ending] for ending in alike]
    return f"; did you mean {' or '.join(map(printable, near))}?" if near else ""
