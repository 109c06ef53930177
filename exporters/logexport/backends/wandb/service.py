"""What logexport asks of W&B, in few requests, since a plan may allow only 50 a minute.

A listing can be out of date, so it only gives ids and names. What a run holds is asked by its id.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, islice
from typing import Any, NamedTuple
from urllib.parse import quote

from logexport.backends.wandb.connection import Connection, DeniedError, RefusedRequestError
from logexport.backends.wandb.core import Core
from logexport.backends.wandb.queries import Field, Project
from logexport.errors import DestinationError
from logexport.model import listing

Filter = dict[str, Any]

_ANY_RUN: Filter = {"name": {"$regex": "."}}
_RUNS_AT_ONCE = 100
_ROWS_A_PAGE = 1000  # as in wandb's `scan_history`
_PAGE_INFO = "pageInfo { endCursor hasNextPage }"
_LISTED = f"edges {{ node {{ name displayName }} }} {_PAGE_INFO}"
_RUN = """id name displayName state group notes tags
    config summaryMetrics historyLineCount historyKeys"""
_ARTIFACT = "artifactType { name } artifactSequence { name }"
_ATTACHED = {"files": "name", "outputArtifacts": _ARTIFACT, "inputArtifacts": _ARTIFACT}
# What W&B makes by itself of any run. An artifact's manifest is listed among the files.
_OWN_FILES = r"config\.yaml|wandb-(?:summary|metadata|history|events)\.jsonl?|artifact/\d+/.*"
_OWN_ARTIFACTS = ("wandb-history", "wandb-events")
_DELETE = "mutation DeleteRun($id: ID!) { deleteRun(input: {id: $id}) { clientMutationId } }"


class _Listing(NamedTuple):
    runs_a_page: int
    is_filtered: bool


# Each is tried when the one before has failed. The last is what `wandb.Api().runs(path)` sends.
_LISTINGS = (_Listing(1000, True), _Listing(50, True), _Listing(50, False))


class RemoteRun(NamedTuple):
    id: str
    storage_id: str
    name: str
    url: str
    state: str
    group: str | None
    notes: str | None
    tags: list[str]
    config: dict[str, Any]
    rows: int
    summary: dict[str, Any]  # this and the last step can be out of date
    last_step: int


class Service:
    def __init__(self, core: Core, project: str, entity: str | None) -> None:
        self._core, self._connection = core, Connection(core)
        self.retrier = self._connection.retrier
        self._project = Project(self._connection, project, entity or core.default_entity)
        self._listings: Sequence[_Listing] = _LISTINGS
        self._widens_pages = True

    @property
    def entity(self) -> str | None:
        return self._project.entity

    def search(
        self, alternatives: Sequence[Filter], ids: Sequence[str]
    ) -> tuple[dict[str, str], list[RemoteRun]]:
        """The names by id of at least the runs that fit a filter, and the runs with these ids."""
        *hopeful, plain = self._listings
        for at, way in enumerate(hopeful):
            try:
                return self._search(way, alternatives, ids)
            except RefusedRequestError:
                self._listings = [*hopeful[at + 1 :], plain]
        return self._search(plain, alternatives, ids)

    def runs(self, ids: Sequence[str]) -> Iterator[RemoteRun]:
        """Those that exist."""
        for some in batched(ids, _RUNS_AT_ONCE, strict=False):
            nodes = self._ask([_by_id(run_id, _RUN) for run_id in some])
            yield from (self._remote_run(node) for node in nodes if node)

    def attachments(self, run_id: str) -> list[str]:
        """The run's files, artifacts, job type and sweep, none of which logexport writes."""
        found: list[str] = []
        cursors: dict[str, str | None] = dict.fromkeys(_ATTACHED)
        while cursors and not found:
            pages = " ".join(_page_of(kind, cursor) for kind, cursor in cursors.items())
            [run] = self._ask([_by_id(run_id, f"jobType sweepName {pages}")])
            if not run:
                return []
            found = _foreign_to_an_export(run)
            cursors = {kind: after for kind in cursors if (after := _next_cursor(run[kind]))}
        return found

    def history(self, run: RemoteRun, last_step: int) -> Iterator[dict[str, Any]]:
        """The run's rows. After a refusal they begin again, so some can come twice.

        Pages are ranges of steps, so a run that logs rarely gets wider ones.
        """
        steps_a_row = last_step // max(1, run.rows)
        if self._widens_pages and steps_a_row > 1:
            try:
                yield from self._history(run, last_step, _ROWS_A_PAGE * steps_a_row)
                return
            except RefusedRequestError:
                self._widens_pages = False
        yield from self._history(run, last_step, _ROWS_A_PAGE)

    def upload(self, path: str, resume: bool) -> None:
        with self._explaining_denial():
            self._connection.upload(path, resume)

    def delete(self, run: RemoteRun) -> None:
        with self._explaining_denial():
            self._connection.graphql(_DELETE, id=run.storage_id)

    def _search(
        self, way: _Listing, alternatives: Sequence[Filter], ids: Sequence[str]
    ) -> tuple[dict[str, str], list[RemoteRun]]:
        wanted: Filter = {"$or": alternatives} if way.is_filtered else {}
        # With one more alternative, which every run fits, a filter that works counts them all.
        control: Filter = {"$or": [*alternatives, _ANY_RUN]} if way.is_filtered else {}
        fields = [_count({}), _count(control), _listing(wanted, way, None)]
        total, counted, page, *nodes = self._ask(fields + [_by_id(own, _RUN) for own in ids])
        if way.is_filtered and (counted or 0) < (total or 0):
            raise RefusedRequestError("the server does not apply a filter as it is meant")
        listed = _nodes(page)
        while cursor := _next_cursor(page):
            [page] = self._ask([_listing(wanted, way, cursor)])
            listed += _nodes(page)
        names = {node["name"]: node["displayName"] or node["name"] for node in listed}
        return names, [self._remote_run(node) for node in nodes if node]

    def _history(self, run: RemoteRun, last_step: int, width: int) -> Iterator[dict[str, Any]]:
        place = (self.entity or "", self._project.name, run.id)
        with self._explaining_denial():
            rows = self._connection.ask(lambda: self._core.history(*place, last_step, width))
            page: list[dict[str, Any]] = []

            def fill_page() -> bool:
                page.extend(islice(rows, _ROWS_A_PAGE))  # what came before a failure stays
                return bool(page)

            while self._connection.ask(fill_page):
                yield from page
                page.clear()

    def _ask(self, fields: Sequence[Field]) -> list[Any]:
        with self._explaining_denial():
            return self._project.ask(fields)

    @contextmanager
    def _explaining_denial(self) -> Iterator[None]:
        try:
            yield
        except DeniedError as error:
            teams = self._project.teams()
            choice = f"; this login is in: {listing(teams)}" if teams else ""
            raise DestinationError(
                f"{self._core.url} refused access to '{self.entity}/{self._project.name}' "
                f"({error}). Check --entity and --project, and your role in that team{choice}"
            ) from error

    def _remote_run(self, node: dict[str, Any]) -> RemoteRun:
        path = "/".join(map(quote, (self.entity or "", self._project.name, "runs", node["name"])))
        config = _parsed(node["config"])
        return RemoteRun(
            id=node["name"],
            storage_id=node["id"],
            name=node["displayName"] or node["name"],
            url=f"{self._core.app_url}/{path}",
            state=node["state"],
            group=node["group"],
            notes=node["notes"],
            tags=node["tags"] or [],
            config={k: v.get("value") if isinstance(v, dict) else v for k, v in config.items()},
            rows=node["historyLineCount"] or 0,
            summary=_parsed(node["summaryMetrics"]),
            last_step=_parsed(node["historyKeys"]).get("lastStep", -1),
        )


def _by_id(run_id: str, selection: str) -> Field:
    return Field("run", {"name": run_id}, selection)


def _count(wanted: Filter) -> Field:
    return Field("runCount", {"filters": json.dumps(wanted)})


def _listing(wanted: Filter, way: _Listing, cursor: str | None) -> Field:
    paging = {"after": cursor, "first": way.runs_a_page, "order": "+created_at"}
    return Field("runs", {"filters": json.dumps(wanted), **paging}, _LISTED)


def _page_of(kind: str, cursor: str | None) -> str:
    """A page of a run's files or artifacts. GraphQL quotes text as JSON does."""
    nodes = f"edges {{ node {{ {_ATTACHED[kind]} }} }}"
    return f"{kind}(after: {json.dumps(cursor)}, first: 50) {{ {nodes} {_PAGE_INFO} }}"


def _foreign_to_an_export(run: dict[str, Any]) -> list[str]:
    artifacts = _nodes(run.get("outputArtifacts")) + _nodes(run.get("inputArtifacts"))
    found = [
        node["artifactSequence"]["name"]
        for node in artifacts
        if node["artifactType"]["name"] not in _OWN_ARTIFACTS
    ]
    files = (node["name"] for node in _nodes(run.get("files")))
    found += [name for name in files if not re.fullmatch(_OWN_FILES, name)]
    settings = {"a job type": run["jobType"], "a sweep": run["sweepName"]}
    return found + [name for name, value in settings.items() if value]


def _nodes(page: dict[str, Any] | None) -> list[dict[str, Any]]:
    return [edge["node"] for edge in page["edges"]] if page else []


def _next_cursor(page: dict[str, Any] | None) -> str | None:
    return page["pageInfo"]["endCursor"] if page and page["pageInfo"]["hasNextPage"] else None


def _parsed(value: Any) -> Any:
    """W&B gives JSON as text, in which other people's runs can have bare control characters."""
    return (json.loads(value, strict=False) if isinstance(value, str) else value) or {}
