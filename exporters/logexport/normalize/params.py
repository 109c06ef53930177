"""Settings to flat hyper-parameters, without credentials."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from logexport import limits
from logexport.model import ListText, Param, json_text
from logexport.redact import ANY_SECRET, REDACTED, is_plain, is_secret, redact

_MOST_SECRETS = 200


def scrub(settings: Any) -> Any:
    """A copy with no credential: by its name, by its form, or repeated elsewhere."""
    known = set(filter(_is_distinctive, _secret_texts(settings)))
    return _scrubbed(settings, sorted(known, key=len, reverse=True)[:_MOST_SECRETS])


def flatten_params(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Param]:
    flat: dict[str, Param] = {}
    for key, value in settings.items():
        # A map of a thousand class labels is one setting, not a thousand.
        if isinstance(value, dict) and 0 < len(value) <= limits.LIST_LENGTH:
            flat |= flatten_params(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = _scalar(value)
    return flat


def cut_long_values(params: dict[str, Param]) -> list[str]:
    """Shortens text to what every tracker holds, and returns the keys that were cut."""
    cut = []
    for key, value in params.items():
        if isinstance(value, str) and len(value) > limits.PARAM_CHARACTERS:
            params[key] = value[: limits.PARAM_CHARACTERS]
            cut.append(key)
    return cut


def _scalar(value: Any) -> Param:
    if isinstance(value, list):
        return ListText(_scalar(json_text(value)))
    if isinstance(value, dict):
        value = json_text(value)
    if isinstance(value, ListText):
        return value
    if isinstance(value, str):
        return value.encode(errors="replace").decode().replace("\0", "\ufffd")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int) and abs(value) > 2**53:  # a double would round it
        return str(limits.printable_number(value))
    return value if value is None or isinstance(value, int | float) else str(value)


def _is_distinctive(text: str) -> bool:
    """Replacing a short text or a plain word everywhere would mangle other settings."""
    return len(text) >= (12 if is_plain(text) else 6)


def _named_items(value: dict[str, Any] | list[Any], outer: str) -> Iterator[tuple[str, Any]]:
    """Each item, with the name that says what it is. A secret's name holds for all inside it."""
    names: list[str]
    if isinstance(value, dict):
        label = value.get("name") or value.get("key")  # as in {"name": "API_KEY", "value": "x"}
        names = [label if key == "value" and isinstance(label, str) else key for key in value]
    else:
        names = [_named_by(before, item, len(value)) for before, item in pairwise([None, *value])]
    for name, item in zip(names, value.values() if isinstance(value, dict) else value, strict=True):
        text = item if isinstance(item, str) else ANY_SECRET
        yield outer if outer and is_secret(outer, text) else name, item


def _named_by(before: object, item: object, length: int) -> str:
    """In ["--hub_token", "x"] and ["Authorization", "x1"], the item before is the name."""
    is_pair = length == 2 and not (isinstance(item, str) and is_plain(item))
    return before if isinstance(before, str) and (before.startswith("--") or is_pair) else ""


def _secret_texts(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner_name, item in _named_items(value, name):
            yield from _secret_texts(item, inner_name)
    elif isinstance(value, str) and is_secret(name, value):
        yield value


def _scrubbed(value: Any, known: list[str], name: str = "") -> Any:
    if isinstance(value, str):
        return REDACTED if is_secret(name, value) else redact(value, known)
    if not isinstance(value, dict | list):
        return value
    items = [_scrubbed(item, known, inner_name) for inner_name, item in _named_items(value, name)]
    if isinstance(value, list):
        return items
    return {redact(key, known): item for key, item in zip(value, items, strict=True)}
