"""A loopback stand-in for the W&B server.

It is a model inferred from the client and W&B's docs, not W&B's server. History lines are written
at the offset that the client names. A run is "running" from its first streamed line until the
stream completes; then its rows move into a Parquet file. A run's config and its count of rows,
asked by id, are current. All else lags, listings too, and GraphQL has a quota. What W&B does with
a request that its own clients do not send is unknown, so a test can have it refused or misread.
"""

import base64
import gzip
import io
import json
import math
import re
import threading
import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from urllib.parse import quote, unquote

from graphql import parse, value_from_ast_untyped

from support.loopback import Handler, Server

ENTITY, TEAM = "tester", "lab"
READER_KEY = "1" * 40  # with this login, a test sees all at once and spends no quota
LAGS = {"listing": 5.0, "summary": 0.2, "history": 0.2, "state": 0.0}
MADE_BY_THE_SERVER = ("config.yaml", "wandb-summary.json", "artifact/17/wandb_manifest.json")
# What older clients are told when they ask what the server has.
TYPES = {"Mutation": {"fields": [{"name": "createRunFiles"}]}}
UPSERT_FIELDS = ("displayName", "groupName", "jobType", "notes", "tags", "host", "commit", "repo")


class RefusalError(Exception):
    """Answers the request with a status, a message, and perhaps headers."""


@dataclass
class Run:
    entity: str
    project: str
    name: str
    config: dict = field(default_factory=dict)
    summary: str = "{}"
    state: str = "running"
    meta: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    archived: int = 0  # the lines that are in the Parquet file
    files: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)  # each a name and a type
    used_artifacts: list = field(default_factory=list)
    past: list = field(default_factory=list, repr=False)  # until when it was what

    @property
    def path(self):
        return f"{self.entity}/{self.project}/{self.name}"

    @property
    def display_name(self):
        return self.meta.get("displayName", self.name)

    def will_change(self, exists=True):
        before = replace(self, meta=dict(self.meta), lines=list(self.lines)) if exists else None
        self.past.append((time.monotonic(), before))

    def seen(self, lag, otherwise=None):
        """The run as it was `lag` seconds ago."""
        moment = time.monotonic() - lag
        return next((was or otherwise for until, was in self.past if until > moment), self)

    def matches(self, filters):
        joints = {"$or": any, "$and": all}
        return all(
            joints[path](map(self.matches, wanted))
            if path in joints
            else _fits(self._value(path), wanted)
            for path, wanted in filters.items()
        )

    def _value(self, path):
        """A dot leads into a nested value, and never matches a key that has one."""
        section, *keys = path.split(".")
        value = {
            "name": self.name,
            "display_name": self.display_name,
            "config": {key: item["value"] for key, item in self.config.items()},
            "summary_metrics": section == "summary_metrics" and json.loads(self.summary),
        }[section]
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def _fits(value, wanted):
    [(operator, operand)] = wanted.items() if isinstance(wanted, dict) else [("$in", [wanted])]
    if operator == "$exists":
        return (value is not None) == operand
    if operator == "$regex":
        return isinstance(value, str) and bool(re.search(operand, value))
    if operator in ("$gte", "$lte"):
        is_number = isinstance(value, int | float)
        return is_number and (value >= operand if operator == "$gte" else value <= operand)
    assert operator == "$in"
    return value in operand


def _step_of(line):
    return json.loads(line)["_step"]


def _parquet(lines):
    import pyarrow
    from pyarrow import parquet

    rows = list(map(json.loads, lines))
    columns = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        is_float = any(isinstance(value, float) for value in values)
        columns[key] = [v if v is None else float(v) for v in values] if is_float else values
    parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


_parsed = lru_cache(maxsize=64)(parse)


def _select(source, selections, variables, fragments):
    """GraphQL without a schema. A field that the stand-in does not have is refused."""
    if isinstance(source, list):
        return [_select(item, selections, variables, fragments) for item in source]
    if source is None or selections is None:
        return source
    answer = {}
    for node in selections.selections:
        if node.kind != "field":
            inner = fragments[node.name.value] if node.kind == "fragment_spread" else node
            answer |= _select(source, inner.selection_set, variables, fragments)
            continue
        if (name := node.name.value) not in source:
            raise RefusalError(400, f'Cannot query field "{name}"')
        value = source[name]
        if callable(value):
            given = {
                a.name.value: value_from_ast_untyped(a.value, variables) for a in node.arguments
            }
            value = value(**given)
        answer[(node.alias or node.name).value] = _select(
            value, node.selection_set, variables, fragments
        )
    return answer


def _edges(nodes):
    return {"edges": [{"node": node, "cursor": ""} for node in nodes]}


def _page(items, after, first, node_of=dict):
    start = int(after or 0)
    page = {"endCursor": str(start + first), "hasNextPage": start + first < len(items)}
    return {**_edges(map(node_of, items[start : start + first])), "pageInfo": page}


class StandIn(Server):
    def __init__(self, lags=LAGS, quota=math.inf, period=60.0, archives=True):
        super().__init__(_Requests)
        self.lock = threading.Lock()
        self.runs = {}
        self.deleted = {}
        self.calls = Counter()
        self.lags, self.quota, self.period = dict(lags), quota, period
        self.archives = archives
        self.deleted_status = 409
        self.most_fields = self.largest_page = self.widest_history = math.inf
        self.too_large_status = 400  # with 200, the refusal is an error of GraphQL's own
        self.filters = "applied"  # or "ignored", "refused", "empty", "empty for config"
        self._began = time.monotonic()
        self._window = (0, 0)  # its number, and the calls in it
        self._is_reader = False

    def runs_of(self, project):
        return [run for run in list(self.runs.values()) if run.project == project]

    def limit(self, quota):
        self.quota, self._began, self._window = quota, time.monotonic(), (0, 0)

    def catch_up(self):
        for run in [*self.runs.values(), *self.deleted.values()]:
            run.past.clear()

    def route(self, method, path, body, key):
        self._is_reader = key == READER_KEY
        if path == "/graphql":
            self._charge()
            return {"data": self.graphql(**json.loads(body))}
        if match := re.fullmatch(r"/files/(.+)/file_stream", path):
            return self.file_stream(self.runs[match[1]], json.loads(body))
        if match := re.fullmatch(r"/parquet/(.+)/(\d+)", path):
            return _parquet(self.runs[match[1]].lines[: int(match[2])])
        if method == "PUT" and (match := re.fullmatch(r"/upload/([^/]+/[^/]+/[^/]+)/(.+)", path)):
            self.runs[match[1]].files[match[2]] = body.decode(errors="replace")
            return {}
        raise RefusalError(404, f"no such endpoint: {path}")

    def file_stream(self, run, request):
        self.calls["file_stream"] += 1
        run.will_change()
        for name, chunk in request.get("files", {}).items():
            offset, content = chunk["offset"], chunk["content"]
            run.state = "running"
            if name == "wandb-summary.json":
                run.summary = content[-1]
            elif name == "wandb-history.jsonl":
                run.lines[offset : offset + len(content)] = content
        if request.get("complete"):
            self.calls[f"completed in {run.project}"] += 1
            run.state = {0: "finished", 255: "killed"}.get(request.get("exitcode") or 0, "failed")
            run.archived = len(run.lines) * self.archives
        return {"exitcode": None, "limits": {}}

    def graphql(self, query, variables=None, **_):
        definitions = _parsed(query).definitions
        fragments = {d.name.value: d for d in definitions if d.kind == "fragment_definition"}
        [operation] = [d for d in definitions if d.kind == "operation_definition"]
        given = dict.fromkeys(d.variable.name.value for d in operation.variable_definitions or ())
        viewer = dict.fromkeys(("id", "entity", "username", "name"), ENTITY)
        viewer |= {"email": "tester@example.invalid", "flags": "{}", "admin": False}
        viewer |= {"deletedAt": None, "teams": _edges([{"name": TEAM}])}
        root = {
            "viewer": viewer,
            "serverInfo": {
                "features": [{"name": "EXPAND_DEFINED_METRIC_GLOBS", "isEnabled": True}]
            },
            "__type": lambda name: TYPES.get(name, {"fields": [], "inputFields": []}),
            "project": self.project,
            "model": self.project,
            "upsertBucket": lambda input: self.upsert(input),
            "deleteRun": lambda input: self.delete(input["id"]),
            "createRunFiles": lambda input: self.upload_urls(input),
        }
        for selection in operation.selection_set.selections:
            fields = selection.selection_set.selections if selection.selection_set else ()
            self._refuse_over(self.most_fields, sum(bool(getattr(f, "alias", 0)) for f in fields))
        return _select(root, operation.selection_set, given | (variables or {}), fragments)

    def project(self, name, entityName):  # noqa: N803
        entity = entityName or ENTITY

        def run(**arguments):
            found = self.runs.get(f"{entity}/{name}/{arguments['name']}")
            return found and self.node(found)

        def listed(filters):
            everyone = [*self.runs.values(), *filter(self._is_still_listed, self.deleted.values())]
            own = (run for run in everyone if (run.entity, run.project) == (entity, name))
            seen = filter(None, (run.seen(self._lag("listing")) for run in own))
            wanted = self._as_understood(json.loads(filters or "{}"))
            return [run for run in seen if run.matches(wanted)]

        def runs(filters, after, first, order):
            self._refuse_over(self.largest_page, first)
            return _page(listed(filters), after, first, self.node)

        ever = [*self.runs.values(), *self.deleted.values()]
        if not any((run.entity, run.project) == (entity, name) for run in ever):
            return None
        return {
            **dict.fromkeys(("id", "name", "internalId"), name),
            "entity": {"id": entity, "name": entity},
            "readOnly": False,
            "run": run,
            "bucket": run,
            "runs": runs,
            "runCount": lambda filters: len(listed(filters)),
        }

    def node(self, run):
        """Every field that a supported query selects from a run."""
        empty = Run(run.entity, run.project, run.name)
        summary, history, state = (
            run.seen(self._lag(kind), empty) for kind in ("summary", "history", "state")
        )
        archived = min(history.archived, len(history.lines))
        live = history.lines[archived:]
        files = [f"{self.url}/parquet/{quote(run.path)}/{archived}"] * bool(archived)

        def live_rows(minStep, maxStep, samples):  # noqa: N803
            self._refuse_over(self.widest_history, samples)
            low, high = (bisect_left(live, step, key=_step_of) for step in (minStep, maxStep))
            return live[low:high][:samples]

        made, used = (
            [{"artifactSequence": {"name": n}, "artifactType": {"name": kind}} for n, kind in own]
            for own in (run.artifacts, run.used_artifacts)
        )
        listed_files = [{"name": name} for name in (*MADE_BY_THE_SERVER, *run.files)]
        owner = {"id": run.entity, "name": run.entity}
        return {
            **dict.fromkeys(("sweepName", "description", "createdAt", "heartbeatAt", "readOnly")),
            **{key: run.meta.get(key) for key in ("jobType", "notes", "commit")},
            "id": run.path,
            "name": run.name,
            "displayName": run.display_name,
            "group": run.meta.get("groupName"),
            "tags": run.meta.get("tags", []),
            "state": state.state,
            "stopped": False,
            "user": {"name": ENTITY, "username": ENTITY},
            "projectId": "1",
            "project": {"id": run.project, "name": run.project, "entity": owner},
            "config": lambda: json.dumps(run.config),
            "wandbConfig": lambda keys: json.dumps(run.config.get("_wandb", {}).get("value", {})),
            "summaryMetrics": summary.summary,
            "systemMetrics": "{}",
            "historyLineCount": len(run.lines),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps(history.lines[-1:]),
            "eventsTail": "[]",
            "historyKeys": {"lastStep": max(map(_step_of, history.lines[-1:]), default=-1)},
            "parquetHistory": lambda **_: {
                "parquetUrls": files,
                "liveData": [{"_step": _step_of(line)} for line in live[:1]],
            },
            "history": live_rows,
            "outputArtifacts": partial(_page, made),
            "inputArtifacts": partial(_page, used),
            "files": partial(_page, listed_files),
        }

    def upsert(self, given):
        place = given.get("entityName") or ENTITY, given.get("modelName"), given.get("name")
        run = self.runs.get(given.get("id")) or self.runs.get("/".join(place)) or Run(*place)
        if run.entity not in (ENTITY, TEAM):
            raise RefusalError(403, "permission denied")
        if run.path in self.deleted:
            message = f"run {run.name} was previously created and deleted; try a new run name"
            raise RefusalError(self.deleted_status, message)
        run.will_change(exists=not (inserted := run.path not in self.runs))
        self.runs[run.path] = run
        run.config = json.loads(given["config"]) if given.get("config") else run.config
        run.summary = given.get("summaryMetrics") or run.summary
        run.meta.update({key: given[key] for key in UPSERT_FIELDS if given.get(key) is not None})
        return {"bucket": self.node(run), "inserted": inserted}

    def delete(self, path):
        self.deleted[path] = run = self.runs.pop(path)
        run.will_change()
        return {"clientMutationId": None}

    def upload_urls(self, given):
        path = "/".join(given[key] for key in ("entityName", "projectName", "runName"))
        urls = {file: f"{self.url}/upload/{quote(f'{path}/{file}')}" for file in given["files"]}
        files = [{"name": file, "uploadUrl": url} for file, url in urls.items()]
        return {"runID": path, "uploadHeaders": [], "files": files}

    def _refuse_over(self, most, asked):
        if asked > most and not self._is_reader:
            self.calls["too large"] += 1
            raise RefusalError(self.too_large_status, "the query is too complex")

    def _as_understood(self, wanted):
        if self._is_reader or not wanted or self.filters == "applied":
            return wanted
        if self.filters == "refused":
            raise RefusalError(self.too_large_status, "invalid filter")
        if self.filters == "empty for config" and '"config.' not in json.dumps(wanted):
            return wanted
        return {} if self.filters == "ignored" else {"$or": []}

    def _is_still_listed(self, deleted):
        return deleted.seen(self._lag("listing")) is not deleted

    def _lag(self, kind):
        return 0 if self._is_reader else self.lags.get(kind, 0)

    def _charge(self):
        if self._is_reader:
            return
        number, into = divmod(time.monotonic() - self._began, self.period)
        spent = self._window[1] if self._window[0] == number else 0
        if spent >= self.quota:
            self.calls["limited"] += 1
            reset = {"RateLimit-Remaining": 0, "RateLimit-Reset": math.ceil(self.period - into)}
            raise RefusalError(429, "rate limit exceeded", reset)
        self._window = number, spent + 1
        self.calls["graphql"] += 1


class _Requests(Handler):
    def answer(self):
        body, headers = self.read_body(), None
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        path = unquote(self.path.partition("?")[0])
        login = self.headers.get("Authorization", "").rpartition(" ")[2]
        key = base64.b64decode(login).decode().removeprefix("api:")
        try:
            with self.server.lock:
                status, reply = 200, self.server.route(self.command, path, body, key)
        except RefusalError as refusal:
            status, message, *more = refusal.args
            reply, headers = {"errors": [{"message": message}]}, next(iter(more), None)
        except KeyError as missing:
            status, reply = 404, {"errors": [{"message": f"not found: {missing}"}]}
        self.reply(
            status, reply if isinstance(reply, bytes) else json.dumps(reply).encode(), headers
        )
