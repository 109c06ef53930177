"""The options that every exporter shares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from types import UnionType
from typing import Any, Literal, NamedTuple, TypedDict

from logexport import limits
from logexport.conditions import Condition, unknown_field
from logexport.errors import OptionError
from logexport.model import Param, short_digest
from logexport.redact import printable

Naming = Literal["canonical", "native"]
NAMINGS: tuple[Naming, ...] = ("canonical", "native")
_LONGEST_TAG = 5000


Texts = str | Iterable[str]


class Keywords(TypedDict, total=False):
    """The shared options as callers give them. None is the default."""

    run_name: str | None
    naming: Naming | None
    include: Texts | None
    exclude: Texts | None
    rename: Mapping[str, str] | None
    skip: Texts | None
    where: Texts | None
    params: Any  # a dict, or an object such as `TrainingArguments`
    tags: Texts | Mapping[str, str] | None
    group: str | None
    start_time: datetime | str | float | None
    logging_steps: int | None
    eval_steps: int | None
    dry_run: bool | None
    verify: bool | None
    replace: bool | None
    remove: bool | None
    explain: bool | None


_KINDS: dict[str, tuple[str, type | UnionType]] = {
    **dict.fromkeys(("run_name", "naming", "group"), ("text", str)),
    **dict.fromkeys(("include", "exclude", "skip", "where"), ("text or a list of it", Iterable)),
    **dict.fromkeys(("dry_run", "verify", "replace", "remove", "explain"), ("True or False", int)),
    **dict.fromkeys(("logging_steps", "eval_steps"), ("a whole number of steps", int)),
    "rename": ("a dict", Mapping),
    "params": ("a dict or TrainingArguments", Mapping),
    "tags": ("a dict, or a list of KEY=VALUE", Iterable),
    "start_time": ("a datetime, text or seconds", datetime | str | int | float),
}


class Options(NamedTuple):
    run_name: str | None
    naming: Naming
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    rename: dict[str, str]
    skip: tuple[str, ...]
    where: tuple[Condition, ...]
    params: dict[str, Param]
    tags: dict[str, str]
    group: str | None
    start_time: float | None
    logging_steps: int | None
    eval_steps: int | None
    dry_run: bool
    verify: bool
    replace: bool
    remove: bool
    explain: bool
    also_include: tuple[tuple[str, ...], ...] = ()  # a name must match one in each of these too

    @property
    def naming_digest(self) -> str:
        """Stands for every option that decides what a metric is called."""
        rules = (self.naming, self.include, self.exclude, sorted(self.rename.items()))
        return short_digest(ascii((*rules, *self.also_include)))

    def after(self, shown: Options) -> Options:
        """For a run that was loaded with other options. What those left out stays out."""
        given = (shown.include, *shown.also_include, self.include, *self.also_include)
        first, *others = dict.fromkeys(filter(None, given)) or [()]
        return self._replace(
            naming=shown.naming if self.naming == "canonical" else self.naming,
            include=first,
            also_include=tuple(others),
            exclude=tuple(sorted({*shown.exclude, *self.exclude})),
            rename=shown.rename | self.rename,
            params=shown.params | self.params,
            run_name=self.run_name or shown.run_name,
        )

    def unmatched(self, used: set[str], any_metrics: bool, known: Iterable[str]) -> list[str]:
        """A note for each pattern that matched nothing. `known` are the fields that runs have."""
        patterns = {"include": self.include, "exclude": self.exclude, "rename": self.rename}
        fields = dict.fromkeys(condition.field for condition in self.where)
        return [
            f"--{option} '{printable(pattern)}' matched no "
            + ("run" if option == "skip" else "metric")
            for option, given in {**(patterns if any_metrics else {}), "skip": self.skip}.items()
            for pattern in given
            if pattern not in used
        ] + [unknown_field(name, known) for name in fields if name not in used]


def make_options(**keywords: Any) -> Options:
    if unknown := sorted(keywords.keys() - _KINDS.keys()):
        raise OptionError(f"unknown option '{unknown[0]}'")
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, _KINDS[name][1]):
            raise OptionError(f"{name} is {_KINDS[name][0]}, not {type(value).__name__}")
    if given.get("remove") and (given.get("replace") or given.get("verify")):
        raise OptionError("--remove goes with neither --replace nor --verify")
    naming, run_name = given.get("naming", "canonical"), given.get("run_name")
    if naming not in NAMINGS:
        raise OptionError(f"naming is 'canonical' or 'native', not {naming!r}")
    if run_name is not None and not run_name.strip("/ "):
        raise OptionError("the run name is empty")
    rename, params = dict(given.get("rename", {})), dict(given.get("params", {}))
    _texts([*rename, *rename.values(), *params])
    tags = {k: v.encode(errors="replace").decode() for k, v in _tags(given.get("tags", ())).items()}
    if not all([*rename, *rename.values(), *params, *tags]):
        raise OptionError("a name in --rename, --param or --tag is empty")
    for key, value in tags.items():
        if key.startswith("logexport.") or len(value) > _LONGEST_TAG:
            raise OptionError(
                f"the tag '{key}' begins with 'logexport.' or has over {_LONGEST_TAG} characters"
            )
    return Options(
        run_name=run_name and run_name.strip("/"),
        naming=naming,
        include=_texts(given.get("include", ())),
        exclude=_texts(given.get("exclude", ())),
        rename=rename,
        skip=_texts(given.get("skip", ())),
        where=tuple(map(Condition.parse, _texts(given.get("where", ())))),
        params=params,
        tags=tags,
        group=given.get("group") or None,
        start_time=_timestamp(given.get("start_time")),
        logging_steps=_interval(given.get("logging_steps")),
        eval_steps=_interval(given.get("eval_steps")),
        dry_run=given.get("dry_run", False),
        verify=given.get("verify", False),
        replace=given.get("replace", False),
        remove=given.get("remove", False),
        explain=given.get("explain", False),
    )


def _interval(given: object) -> int | None:
    if given is None or (isinstance(given, int) and 0 < given < 2**53):
        return given
    raise OptionError(f"an interval is a whole number of steps from 1 up, not {given!r}")


def _texts(given: str | Iterable[str]) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else list(given)
    if others := [item for item in texts if not isinstance(item, str)]:
        raise OptionError(f"a pattern, condition or name is text, not {type(others[0]).__name__}")
    return tuple(sorted(set(texts)))


def _tags(given: str | Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {str(key): str(value) for key, value in given.items()}
    _texts(tags := [given] if isinstance(given, str) else list(given))
    return dict(tag.partition("=")[::2] for tag in tags)


def _timestamp(given: datetime | str | float | None) -> float | None:
    if given is None:
        return None
    try:
        if isinstance(given, str):
            is_seconds = given.replace(".", "", 1).isdigit() and len(given) != len("20240131")
            given = float(given) if is_seconds else datetime.fromisoformat(given)
        seconds = given.timestamp() if isinstance(given, datetime) else float(given)
    except (ValueError, OverflowError, OSError):
        seconds = -1
    if not 0 <= seconds < limits.LATEST_DATE:
        raise OptionError(
            f"the start time '{given}' is neither a date from 1970 on, "
            "such as 2024-05-01T09:30, nor seconds since 1970"
        )
    return seconds


def matching(name: str, patterns: Iterable[str]) -> set[str]:
    return {pattern for pattern in patterns if pattern == name or fnmatchcase(name, pattern)}
