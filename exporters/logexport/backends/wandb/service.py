"""What logexport asks of W&B, in few requests, since a plan may allow only 50 a minute.

A listing can be out of date, so it only gives ids. What a run holds is asked by its id.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from logexport.backends.wandb.connection import Connection, DeniedError
from logexport.backends.wandb.core import Core
from logexport.errors import DestinationError
from logexport.model import listing

Filter = dict[str, Any]

_IDS_A_PAGE = 1000
_RUNS_A_REQUEST = 100
_ROWS_A_PAGE = 5000
_VIEWER = "viewer { entity username teams { edges { node { name } } } }"
_RUN = """id name displayName state group notes tags
    config summaryMetrics historyLineCount historyKeys"""
_ARTIFACTS = "edges { node { artifactType { name } artifactSequence { name } } }"
_ATTACHED = f"""jobType sweepName files(first: 50) {{ edges {{ node {{ name }} }} }}
    outputArtifacts(first: 50) {{ {_ARTIFACTS} }} inputArtifacts(first: 50) {{ {_ARTIFACTS} }}"""
# What W&B makes by itself of any run. An artifact's manifest is listed among the files.
_OWN_FILES = r"config\.yaml|wandb-(?:summary|metadata|history|events)\.jsonl?|artifact/\d+/.*"
_OWN_ARTIFACTS = ("wandb-history", "wandb-events")
_DELETE = "mutation DeleteRun($id: ID!) { deleteRun(input: {id: $id}) { clientMutationId } }"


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
        self._project = project
        self.entity = entity or core.default_entity  # else the first answer says which it is
        self._viewer: dict[str, Any] = {}

    def search(
        self, ids: Sequence[str], filters: Sequence[Filter]
    ) -> tuple[list[RemoteRun], list[list[str]]]:
        """The runs that have these ids, and for each filter the ids that are listed under it."""
        listed: list[list[str]] = [[] for _ in filters]
        cursors: dict[int, str | None] = dict.fromkeys(range(len(filters)))
        runs: list[RemoteRun] = []
        while cursors:
            fields = [_listing(filters[at], cursor) for at, cursor in cursors.items()]
            answers = self._ask_project(fields + [_by_id(run_id, _RUN) for run_id in ids])
            runs += map(self._remote_run, filter(None, answers[len(fields) :]))
            pages, cursors, ids = dict(zip(cursors, answers, strict=False)), {}, ()
            for at, page in pages.items():
                listed[at] += [edge["node"]["name"] for edge in page["edges"]] if page else []
                if page and page["pageInfo"]["hasNextPage"]:
                    cursors[at] = page["pageInfo"]["endCursor"]
        return runs, listed

    def runs(self, ids: Sequence[str]) -> Iterator[RemoteRun]:
        """Those that exist."""
        for start in range(0, len(ids), _RUNS_A_REQUEST):
            some = ids[start : start + _RUNS_A_REQUEST]
            nodes = self._ask_project([_by_id(run_id, _RUN) for run_id in some])
            yield from (self._remote_run(node) for node in nodes if node)

    def attachments(self, run_id: str) -> list[str]:
        """The run's files, artifacts, job type and sweep, none of which logexport writes."""
        [run] = self._ask_project([_by_id(run_id, _ATTACHED)])
        if not run:
            return []
        artifacts = _nodes(run["outputArtifacts"]) + _nodes(run["inputArtifacts"])
        found = [
            node["artifactSequence"]["name"]
            for node in artifacts
            if node["artifactType"]["name"] not in _OWN_ARTIFACTS
        ]
        files = (node["name"] for node in _nodes(run["files"]))
        found += [name for name in files if not re.fullmatch(_OWN_FILES, name)]
        settings = {"a job type": run["jobType"], "a sweep": run["sweepName"]}
        return found + [name for name, value in settings.items() if value]

    def history(self, run: RemoteRun, last_step: int) -> Iterator[dict[str, Any]]:
        # Pages are ranges of steps, so a run that logs rarely gets wider ones.
        width = _ROWS_A_PAGE * max(1, last_step // max(1, run.rows))
        place = (self.entity or "", self._project, run.id)
        with self._explaining_denial():
            rows = self._connection.ask(lambda: self._core.history(*place, last_step, width))
            page: list[dict[str, Any]] = []

            def fill_page() -> bool:
                page.extend(islice(rows, _ROWS_A_PAGE))  # what came before a failure stays
                return bool(page)

            while self._connection.ask(fill_page):
                yield from page
                page.clear()

    def upload(self, path: str) -> None:
        with self._explaining_denial():
            self._connection.upload(path)

    def delete(self, run: RemoteRun) -> None:
        with self._explaining_denial():
            self._connection.graphql(_DELETE, id=run.storage_id)

    def _ask_project(self, fields: list[str]) -> list[Any]:
        """Several fields in one request. Each is None if the project does not exist."""
        selection = " ".join(f"f{at}: {field}" for at, field in enumerate(fields))
        # `model` is a project too, and takes the login's entity where none is given.
        query = (
            f"query Project($project: String, $entity: String) {{ {_VIEWER * (not self._viewer)} "
            f"model(name: $project, entityName: $entity) {{ {selection} }} }}"
        )
        with self._explaining_denial():
            answer = self._connection.graphql(query, project=self._project, entity=self.entity)
        self._viewer = self._viewer or answer["viewer"] or {}
        self.entity = self.entity or self._viewer.get("entity")
        if not self.entity:
            raise DestinationError(
                "W&B has no default entity for this login; give --entity, "
                "or run 'wandb login --relogin'"
            )
        return [(answer["model"] or {}).get(f"f{at}") for at in range(len(fields))]

    @contextmanager
    def _explaining_denial(self) -> Iterator[None]:
        try:
            yield
        except DeniedError as error:
            viewer = (
                self._viewer or self._connection.graphql(f"query Teams {{ {_VIEWER} }}")["viewer"]
            )
            teams = [edge["node"]["name"] for edge in viewer["teams"]["edges"]] if viewer else []
            choice = f"; this login is in: {listing(teams)}" if teams else ""
            raise DestinationError(
                f"{self._core.url} refused access to '{self.entity}/{self._project}' ({error}). "
                f"Check --entity and --project, and your role in that team{choice}"
            ) from error

    def _remote_run(self, node: dict[str, Any]) -> RemoteRun:
        path = "/".join(map(quote, (self.entity or "", self._project, "runs", node["name"])))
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


def _listing(wanted: Filter, cursor: str | None) -> str:
    return (
        f"runs(filters: {_text(json.dumps(wanted))}, after: {_text(cursor)}, "
        f'first: {_IDS_A_PAGE}, order: "+created_at") '
        "{ edges { node { name } } pageInfo { endCursor hasNextPage } }"
    )


def _nodes(connection: dict[str, Any] | None) -> list[dict[str, Any]]:
    return [edge["node"] for edge in connection["edges"]] if connection else []


def _by_id(run_id: str, fields: str) -> str:
    return f"run(name: {_text(run_id)}) {{ {fields} }}"


def _text(value: str | None) -> str:
    """GraphQL quotes text as JSON does."""
    return json.dumps(value, ensure_ascii=False)


def _parsed(value: Any) -> Any:
    return (json.loads(value) if isinstance(value, str) else value) or {}
