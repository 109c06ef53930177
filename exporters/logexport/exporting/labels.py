"""Works out which params and tags a destination lacks."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from logexport.backends.dialect import Dialect
from logexport.backends.protocol import Stored, Update
from logexport.exporting.naming import Namespace
from logexport.merging.subject import SUBJECT
from logexport.model import BRANCH_OF, FACTS, PEAK_RATE, ListText, Param, Run, short_digest
from logexport.normalize.params import cut_long_values, flatten_params, scrub
from logexport.normalize.values import to_number
from logexport.options import Options

CHANGED = "changed."  # before the key of a tag that has a param's later value
FORMER = "former."  # before the key of a tag that has values whose place another has taken
_SEPARATOR = " | "
_WORKED_OUT = (*SUBJECT, BRANCH_OF, PEAK_RATE)  # params that another trace may spell otherwise


class Labels(NamedTuple):
    params: dict[str, Param]
    tags: dict[str, str]

    @staticmethod
    def of(runs: Iterable[Stored]) -> Labels:
        """What these runs have between them. Where two differ, the first holds."""
        params: dict[str, Param] = {}
        tags: dict[str, str] = {}
        for stored in runs:
            params, tags = stored.params | params, stored.tags | tags
        return Labels(params, tags)

    def added(self, update: Update) -> Update:
        return update._replace(params=update.params | self.params, tags=update.tags | self.tags)


def missing_labels(
    run: Run, options: Options, dialect: Dialect, exports: list[Stored], may_change: bool
) -> Labels:
    """The params and tags that these exports lack. A param that has changed becomes a tag."""
    held = Labels.of(exports)
    given = flatten_params(scrub([options.params, options.tags])[0])
    params = run.params | given
    cut_long_values(params)
    if "learning_rate" in held.params and PEAK_RATE not in given:  # a fuller trace has stated it
        params.pop(PEAK_RATE, None)
    new_params, tags = {}, _given_tags(options, dialect)
    for key, legal_key in _legal_keys(params, dialect).items():
        counts = key in given or (may_change and key not in _WORKED_OUT)
        if legal_key not in held.params:
            new_params[legal_key] = params[key]
        elif counts and not _same_param(params[key], held.params[legal_key]):
            tags[CHANGED + legal_key] = str(params[key])
    new_tags = _not_yet_in(held.tags, _with_legal_keys(tags, dialect))
    return Labels(new_params, _sparing_edits(new_tags, held.tags, _given_before(exports)))


def given_so_far(options: Options, dialect: Dialect, exports: list[Stored]) -> dict[str, str]:
    """For the mark: a digest of each tag as it was last given, which shows an edit later."""
    given = _with_legal_keys(_given_tags(options, dialect), dialect)
    return _given_before(exports) | {key: _digest(value) for key, value in given.items()}


def changed_params(options: Options, dialect: Dialect, earlier: Stored) -> dict[str, Param]:
    """The first values of the params that the user now gives otherwise."""
    given = flatten_params(scrub(options.params))
    return {
        name: earlier.params[name]
        for key, name in _legal_keys(given, dialect).items()
        if name in earlier.params and not _same_param(given[key], earlier.params[name])
    }


def only_in(
    old: Stored, new: Stored, finals: Mapping[str, list[float]], options: Options, dialect: Dialect
) -> Labels:
    """What `new` must be given to have the old run's params and tags, and these final values.

    Where `new` has another value under a key, the old one goes into the tag `former.KEY`.
    """
    own_tags = _users_tags(old, dialect)
    params = {key: value for key, value in old.params.items() if key not in new.params}
    tags = {key: value for key, value in own_tags.items() if key not in new.tags}
    displaced = _displaced_params(old, new) | _displaced_tags(own_tags, new, options, dialect)
    for key, numbers in finals.items():
        displaced[FORMER + old.mark.names.finals[key]] = [f"{number:.7g}" for number in numbers]
    lists = _extended_lists(new.tags | tags, _with_legal_keys(displaced, dialect))
    return Labels(params, tags | lists)


def tags_named_as_facts(options: Options, runs: Iterable[Stored]) -> list[str]:
    """The user's tags that have a fact's name. Some trackers keep both in one place."""
    earlier = (key for stored in runs for key in stored.mark.account.get("own_tags", ()))
    return sorted({*earlier, *options.tags}.intersection(FACTS))


def has_had(stored: Stored, tag: str) -> bool:
    """Whether an export has this tag or once had it, or can no longer be given one."""
    return bool(stored.frozen) or tag in stored.tags or tag in _given_before([stored])


def _given_before(exports: list[Stored]) -> dict[str, str]:
    digests: dict[str, str] = {}
    for stored in exports:
        if stored.complete:  # otherwise its tags may not have arrived
            digests = stored.mark.account.get("given_tags", {}) | digests
    return digests


def _digest(value: str) -> str:
    return short_digest(value, 8)


def _sparing_edits(
    tags: Mapping[str, str], held: Mapping[str, str], given_before: Mapping[str, str]
) -> dict[str, str]:
    """The tags to write, where someone may have edited them in the tracker.

    A tag that is only given again leaves the edit. A new value moves the edit to `former.KEY`.
    """
    written, displaced = {}, {}
    for key, value in tags.items():
        is_held = key in held and not key.startswith(CHANGED)
        if is_held and given_before.get(key) == _digest(value):
            continue
        written[key] = value
        if is_held and given_before.get(key) != _digest(held[key]):
            displaced[FORMER + key] = [held[key]]
    return written | _extended_lists(held, displaced)


def _not_yet_in(held: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if held.get(key) != value}


def _extended_lists(held: Mapping[str, str], more: Mapping[str, list[str]]) -> dict[str, str]:
    """The tags that lack some of these values, each with them added."""
    tags = {}
    for key, values in more.items():
        known = held[key].split(_SEPARATOR) if key in held else []
        if new := [value for value in dict.fromkeys(values) if not _lists(known, value)]:
            tags[key] = _SEPARATOR.join(known + new)
    return tags


def _users_tags(stored: Stored, dialect: Dialect) -> dict[str, str]:
    """Some trackers keep the mark and the facts as tags too."""
    facts = set(FACTS).difference(stored.mark.account.get("own_tags", ()))
    return {
        key: value
        for key, value in stored.tags.items()
        if not (key.startswith("logexport.") or key in facts or key in dialect.reserved)
    }


def _displaced_params(old: Stored, new: Stored) -> dict[str, list[str]]:
    return {
        FORMER + key: [str(value)]
        for key, value in old.params.items()
        if not _same_param(value, new.params.get(key, value))
        and not _same_param(value, new.tags.get(CHANGED + key))
    }


def _displaced_tags(
    tags: Mapping[str, str], new: Stored, options: Options, dialect: Dialect
) -> dict[str, list[str]]:
    """A tag that the user now gives otherwise is meant to change, as is a param's latest value."""
    given = _with_legal_keys(_given_tags(options, dialect), dialect)
    return {
        FORMER + key.removeprefix(FORMER): value.split(_SEPARATOR)
        for key, value in tags.items()
        if new.tags.get(key, value) != value and key not in given and not key.startswith(CHANGED)
    }


def _lists(known: list[str], value: str) -> bool:
    return any(_same_param(value, other) for other in known) or (
        _SEPARATOR in value and value in _SEPARATOR.join(known)
    )


def _given_tags(options: Options, dialect: Dialect) -> dict[str, str]:
    group = {dialect.group_tag: options.group} if options.group else {}
    _, tags = scrub([options.params, options.tags | group])  # a secret param can stand in a tag
    return dict(tags)


def _with_legal_keys[T](labels: Mapping[str, T], dialect: Dialect) -> dict[str, T]:
    return {legal_key: labels[key] for key, legal_key in _legal_keys(labels, dialect).items()}


def _legal_keys(settings: Mapping[str, object], dialect: Dialect) -> dict[str, str]:
    space = Namespace(dialect._replace(legal_name=dialect.legal_param or dialect.legal_name))
    legal = {key: space.legal(key) for key in settings}
    return {key: space.claim(legal[key]) for key in sorted(legal, key=lambda k: (legal[k] != k, k))}


def _same_param(one: Param, other: Param) -> bool:
    """MLflow gives every param back as text, and W&B gives 1 for 1.0."""
    if isinstance(one, ListText) and isinstance(other, ListText):
        return repr(json.loads(one, parse_int=float)) == repr(json.loads(other, parse_int=float))
    number = to_number(one)
    return str(one) == str(other) or (number is not None and number == to_number(other))
