"""Hosted MLflow, as loopback mocks in front of a real server, and stores that others share."""

import http.client
import json
import re
import shutil
import sqlite3
import time
import uuid
from collections import defaultdict
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import mlflow
import pytest
from mlflow.tracking._tracking_service import utils as tracking

import logexport
from logexport.backends.mlflow import sqlite
from logexport.errors import ExportError
from logexport.testing.logs import curves_of, save_state, training
from support.commands import DATA
from support.commands import logexport as command
from support.loopback import Handler, Server
from support.mlflows import IS_MLFLOW_2, MlflowTracker
from support.proxy import FaultyProxy

GITLAB_API = "/api/v4/projects/7/ml/mlflow"
ARN = "arn:aws:sagemaker:us-east-1:000000000000:mlflow-tracking-server/x"


@contextmanager
def host(upstream, rule):
    """`rule(path, body)` may change the body, or give a status and an answer of its own."""

    class Front(Handler):
        def answer(self):
            body = json.loads(self.read_body() or "{}")
            if own := rule(self.path, body):
                return self.reply(own[0], json.dumps(own[1]).encode())
            with closing(http.client.HTTPConnection(urlsplit(upstream).netloc)) as connection:
                content = json.dumps(body) if self.command == "POST" else None
                headers = {"Content-Type": "application/json"}
                connection.request(
                    self.command, self.path.removeprefix(GITLAB_API), content, headers
                )
                response = connection.getresponse()
                return self.reply(response.status, response.read())

    with Server(Front) as server:
        yield server.url


def refusal(message):
    return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": message}


def register(monkeypatch, scheme, url):
    """What the host's own plugin does."""
    stores = tracking._tracking_store_registry._registry
    monkeypatch.setitem(stores, scheme, lambda **_: tracking._get_rest_store(url))
    tracking._tracking_store_registry._get_store_with_resolved_uri.cache_clear()


def statuses(uri, tracker, *stages, **options):
    behind = MlflowTracker(uri, tracker.options["experiment"])
    results = [result for stage in stages for result in behind.export(stage, **options)]
    return [result.error or result.status for result in results]


def test_sagemakers_uri_is_no_folder(mlflow_server, monkeypatch):
    assert "pip install sagemaker-mlflow" in statuses(ARN, mlflow_server, training(6))[0]
    seen = []

    def sign(*_):  # as the plugin does
        seen.append(mlflow.get_tracking_uri())

    with host(mlflow_server.uri, sign) as url:
        register(monkeypatch, "arn", url)
        statuses(ARN, mlflow_server, training(6), dry_run=True)
    assert set(seen) == {ARN}
    register(monkeypatch, "arn", mlflow_server.uri)
    stages = training(6), training(6), training(12)
    assert statuses(ARN, mlflow_server, *stages) == ["created", "unchanged", "extended"]


def test_a_search_that_ignores_its_filter(mlflow_server, tmp_path):
    searches = []

    def like_gitlab(path, body):
        searches.extend([body.pop("filter")] if "runs/search" in path else [])

    client = mlflow_server.client
    client.create_run(client.create_experiment(mlflow_server.options["experiment"]), run_name="0")
    for seed in range(12):
        save_state(tmp_path / str(seed), training(6, seed))
    with host(mlflow_server.uri, like_gitlab) as url:
        assert statuses(url, mlflow_server, tmp_path, tmp_path) == (
            ["created"] * 12 + ["unchanged"] * 12
        )
    assert len({run.info.run_name for run in mlflow_server.raw_runs()}) == 13
    assert len(searches) <= 2 * 8 + 1  # one for each worker, and one for live runs


@pytest.mark.parametrize("folder", ["", "/Shared/"])
def test_databricks_names_an_experiment_by_its_path(mlflow_server, folder):
    def like_databricks(path, body):
        if path.endswith("/scim/v2/Me"):
            return 200, {"userName": "me@example.invalid"}
        if "experiments/create" in path and not body["name"].startswith("/"):
            return refusal("An experiment name must be an absolute path within the workspace")
        return None

    name = uuid.uuid4().hex
    with host(mlflow_server.uri, like_databricks) as url:
        arguments = MlflowTracker("databricks", folder + name).arguments(DATA / "live/out")
        env = {"DATABRICKS_HOST": url, "DATABRICKS_TOKEN": "0"}
        first, second = (command(*arguments, env=env).stdout for _ in range(2))
    assert (first.split()[0], second.split()[0]) == ("created", "unchanged")
    assert f"{url}/ml/experiments/" in first
    path = (folder or "/Users/me@example.invalid/") + name
    assert len(MlflowTracker(mlflow_server.uri, path).raw_runs()) == 1


@pytest.fixture
def azure(mlflow_server, monkeypatch):
    """With the limits that Azure ML documents for a run."""
    held = defaultdict(set)

    def like_azure(_, body):
        kinds = {"params": (200, 500), "tags": (50, 1000), "metrics": (50, 99)}
        for kind, (most, characters) in kinds.items():
            items, keys = body.get(kind, []), held[kind, body.get("run_id")]
            keys.update(item["key"] for item in items)
            is_long = any(len(str(i["value"])) > characters or len(i["key"]) > 100 for i in items)
            if len(keys) > most or is_long or len(items) > 250:
                return refusal("A field of the entity is over the size limit")
        return None

    with host(mlflow_server.uri, like_azure) as url:
        register(monkeypatch, "azureml", url)
        yield "azureml://workspace"


def test_azure_gets_200_params_and_the_rest_in_a_few_tags(mlflow_server, azure):
    params = {f"model.{n}": n for n in range(330)} | {"seed": 1, "template": "x" * 1501}
    stages = training(600), training(600)
    assert statuses(azure, mlflow_server, *stages, params=params) == ["created", "unchanged"]
    params |= {"late": 2, "k" * 101: 3}
    assert statuses(azure, mlflow_server, *stages, params=params) == ["extended", "unchanged"]
    data = mlflow_server.raw_run("run").data
    parts = sorted(key for key in data.tags if key.startswith("logexport.params"))
    surplus = json.loads("".join(data.tags[key] for key in parts))
    assert (len(data.params), data.params["seed"], len(data.tags) <= 50) == (200, "1", True)
    assert data.params | surplus == {key: str(value) for key, value in params.items()}


def test_azure_takes_a_real_training_and_its_growth(mlflow_server, azure):
    stages = DATA / "live/out/checkpoint-6", DATA / "live/out", DATA / "live/out"
    found = statuses(azure, mlflow_server, *stages, verify=True)
    assert found == ["created", "extended", "unchanged"]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("records", "tags", "said"),
    [
        ([{"step": 1, "loss": 1} | {f"m{n}": n for n in range(50)}], {}, "50 metric names.*51"),
        (training(6), {f"t{n}": "" for n in range(45)}, "50 tags"),
        (training(6), {"t": "x" * 1001}, "1,000 characters in a tag "),
        (training(6), {"t" * 101: "x"}, "100 characters in a tag's key"),
    ],
)
def test_what_azure_cannot_hold_is_said_first(mlflow_server, azure, records, tags, said, dry_run):
    [error] = statuses(azure, mlflow_server, records, tags=tags, dry_run=dry_run)
    assert re.search(f"Azure ML holds {said}", error)
    assert mlflow_server.client.get_experiment_by_name(mlflow_server.options["experiment"]) is None


def test_databricks_million_points_are_said_first(mlflow_server, monkeypatch):
    register(monkeypatch, "databricks", mlflow_server.uri)
    records = [{"step": s, **{f"m{n}": s for n in range(101)}} for s in range(1, 10_001)]
    [result] = MlflowTracker("databricks", "/Shared/x").export(records)
    assert "Databricks holds 1,000,000 points" in result.error


def test_the_surplus_params_of_format_2_are_still_read(mlflow_server):
    mlflow_server.export(training(6))
    run_id = mlflow_server.raw_run("run").info.run_id
    mlflow_server.client.set_tag(run_id, "logexport.param.model.depth", "4")
    assert mlflow_server.export(training(6), params={"model.depth": 4})[0].status == "unchanged"


def test_gitlab_takes_a_run_once_and_is_sent_nothing_that_it_would_ignore(mlflow_server):
    tags, writes = set(), []

    def like_gitlab(path, body):
        if any(len(param["value"]) > 250 for param in body.get("params", [])):
            return refusal("value is too long (maximum is 250 characters)")
        if "log-batch" in path:
            writes.append(body)
            body["tags"] = [
                t for t in body.get("tags", []) if (body["run_id"], t["key"]) not in tags
            ]
            tags.update((body["run_id"], tag["key"]) for tag in body["tags"])
        return None

    with host(mlflow_server.uri, like_gitlab) as url:
        gitlab = MlflowTracker(url + GITLAB_API, mlflow_server.options["experiment"])
        first, second = (gitlab.export(training(6), params={"p": "x" * 251})[0] for _ in range(2))
        assert (first.status, second.status) == ("created", "unchanged")
        assert GITLAB_API not in first.location
        writes.clear()
        assert re.search(
            "GitLab never changes a tag.*--replace", gitlab.export(training(12))[0].error
        )
        assert writes == []
        assert gitlab.export(training(12), replace=True)[0].status == "replaced"
    assert [run.curves for run in mlflow_server.runs()] == [curves_of(training(12))]


def test_links_name_the_workspace(mlflow_server):
    def without_workspaces(path, _):
        return (200, {"workspaces_enabled": True}) if "server-info" in path else None

    with host(mlflow_server.uri, without_workspaces) as url:
        arguments = MlflowTracker(url, mlflow_server.options["experiment"]).arguments(
            DATA / "live/out"
        )
        done = command(*arguments, env={"MLFLOW_WORKSPACE": "team-a"})
    links = re.findall(r"http://\S+", done.stdout)
    assert ["&workspace=team-a" in link for link in links] == [True, True]


def test_a_quota_is_waited_out_with_a_word(mlflow_server, tmp_path):
    spent = {}

    def twenty_a_second(*_):
        second = int(time.monotonic())
        spent[second] = spent.get(second, 0) + 1
        return (429, {"error_code": "REQUEST_LIMIT_EXCEEDED"}) if spent[second] > 20 else None

    for seed in range(10):
        save_state(tmp_path / str(seed), training(6, seed))
    with host(mlflow_server.uri, twenty_a_second) as url:
        behind = MlflowTracker(url, mlflow_server.options["experiment"])
        done = command(*behind.arguments(tmp_path), env={"LOGEXPORT_TIMEOUT": "4"})
    assert (done.returncode, done.stderr.count("limits the rate")) == (0, 1)
    assert [run.curves for run in mlflow_server.runs()] == [
        curves_of(training(6, seed)) for seed in range(10)
    ]


def test_a_slow_link_gets_smaller_batches(mlflow_server, monkeypatch):
    """A full batch would take longer than the timeout."""
    monkeypatch.setenv("LOGEXPORT_TIMEOUT", "3")
    with FaultyProxy(mlflow_server.uri, bytes_a_second=25_000) as proxy:
        assert statuses(proxy.url, mlflow_server, training(900)) == ["created"]
    assert mlflow_server.runs()[0].curves == curves_of(training(900))


@pytest.mark.parametrize(
    ("status", "said"), [(401, r"login \(401: No way\)"), (404, "404: No way")]
)
def test_a_gateways_own_json_keeps_its_status(mlflow_server, status, said):
    with host(mlflow_server.uri, lambda *_: (status, {"message": "No way"})) as url:
        assert re.search(said, statuses(url, mlflow_server, training(6))[0])


@pytest.mark.skipif(IS_MLFLOW_2, reason="MLflow 2 takes any host name")
def test_a_refused_host_name_is_no_fault_of_the_login(mlflow_server):
    """The server takes 127.0.0.1, and no other spelling of it."""
    [error] = statuses(mlflow_server.uri.replace("127.0.0.1", "127.1"), mlflow_server, training(6))
    assert "Invalid Host header" in error
    assert "--allowed-hosts" in error
    assert "PASSWORD" not in error


def test_an_existing_file_store_is_used_if_mlflow_would(tmp_path):
    allowed, out = {"MLFLOW_ALLOW_FILE_STORE": "true"}, DATA / "live/out"
    command("mlflow", DATA / "edge/out", "--tracking-uri=mlruns", env=allowed, cwd=tmp_path)
    done = command("mlflow", out, env=allowed, cwd=tmp_path)
    assert ("--backend-store-uri mlruns\n" in done.stdout, done.stderr) == (True, "")
    done = command("mlflow", out, "--dry-run", cwd=tmp_path)
    assert "./mlruns is a file store, but mlflow.db is used" in done.stderr


def test_a_files_name_is_no_uri(tmp_path):
    (folder := tmp_path / "50%#?").mkdir()
    [result] = logexport.export(training(6), "mlflow", tracking_uri=folder / "what?.db").runs
    assert (result.status, [path.name for path in folder.iterdir()]) == ("created", ["what?.db"])
    assert [path.name for path in tmp_path.iterdir()] == [folder.name]
    uri = f"sqlite:///{shutil.copy(folder / 'what?.db', tmp_path)}"
    assert logexport.export(training(6), "mlflow", tracking_uri=uri).runs[0].status == "unchanged"


@pytest.mark.parametrize("pauses", [1, 3, 4])
def test_a_large_run_lets_others_write_and_can_be_cut_there(mlflow_sqlite, monkeypatch, pauses):
    writes = []

    def another_program(_):
        with closing(sqlite3.connect(mlflow_sqlite.database, timeout=0)) as other:
            writes.append(other.execute("BEGIN EXCLUSIVE"))
        if len(writes) == pauses + 1:
            raise ExportError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "_LONGEST_LOCK", -1)
        patch.setattr(sqlite.time, "sleep", another_program)
        assert mlflow_sqlite.export(training(1200))[0].error == "killed"
    [result] = mlflow_sqlite.export(training(1200), verify=True)
    assert (result.status, result.error) == ("extended", None)
    assert [run.curves for run in mlflow_sqlite.runs()] == [curves_of(training(1200))]
