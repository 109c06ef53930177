"""Settings to flat hyper-parameters, without credentials."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from logexport import limits
from logexport.redact import REDACTED, is_secret, redact
from logexport.run import Param

_SHORTEST_SECRET = 6  # replacing a shorter one everywhere would mangle other text
_MOST_SECRETS = 200


def scrub(settings: Any) -> Any:
    """A copy with no credential: by its name, by its form, or repeated elsewhere."""
    known = {text for text in _secret_texts(settings) if len(text) >= _SHORTEST_SECRET}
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
    if isinstance(value, dict | list):
        value = json.dumps(value, sort_keys=True, ensure_ascii=False)
    if isinstance(value, str):
        return value.encode(errors="replace").decode().replace("\0", "\ufffd")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int) and abs(value) > 2**53:  # a double would round it
        return str(value) if value.bit_length() < 4096 else "too large"
    return value if value is None or isinstance(value, int | float) else str(value)


def _secret_texts(value: Any, inside_secret: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _secret_texts(inner, is_secret(key, inner))
    elif isinstance(value, list):
        for inner in value:
            yield from _secret_texts(inner, inside_secret)
    elif inside_secret and isinstance(value, str):
        yield value


def _scrubbed(value: Any, known: list[str]) -> Any:
    if isinstance(value, dict):
        return {
            redact(key, known): REDACTED if is_secret(key, inner) else _scrubbed(inner, known)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        # In ["--hub_token", "x"], the secret's name is the item before it.
        return [
            REDACTED if _is_secret_flag(before, inner) else _scrubbed(inner, known)
            for before, inner in zip([None, *value], value, strict=False)
        ]
    return redact(value, known) if isinstance(value, str) else value


def _is_secret_flag(name: object, value: object) -> bool:
    return isinstance(name, str) and name.startswith("--") and is_secret(name, value)
