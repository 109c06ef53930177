"""W&B as its docs describe it: reads that lag, a quota, and refusals."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import logexport
from logexport.backends.wandb import isolated
from logexport.backends.wandb.versions import NEWEST, OLDEST
from logexport.testing.logs import curves_of, save_state, summary, training
from logexport.testing.tracker import FINALS
from support.commands import ROOT
from support.commands import logexport as command
from support.loopback import eventually
from support.proxy import FaultyProxy
from support.shapes import equal_losses
from support.wandb_standin import ENTITY, TEAM, Run, StandIn
from support.wandbs import CALLS_OF_A_SYNC, WandbTracker

AS_TEXT = {"capture_output": True, "text": True, "timeout": 120}
FOR_EVER = 10**6
FIELDS = ["history", "summary", "listing", "state"]


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    """A server of the test's own, and a clock that runs ten times as fast."""
    with StandIn(lags={}) as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("LOGEXPORT_TIMEOUT", "2")
        yield WandbTracker(server, "p")


def folder_of(path, count, steps=6):
    for seed in range(count):
        save_state(path / f"runs/{seed}", training(steps, seed) + summary(steps))
    return path / "runs"


def outcomes(results):
    return {result.error or result.status for result in results}


def calls_of(wandb, *arguments, **options):
    wandb.standin.calls.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGEXPORT_TIMEOUT", "60")  # on a busy machine, a retry would be counted
        return outcomes(wandb.export(*arguments, **options)), wandb.standin.calls["graphql"]


def cut_short(wandb, rows):
    """As if the export had been killed a moment ago."""
    run = wandb.raw_run("run")
    del run.lines[rows:]
    run.summary, run.state, run.archived = "{}", "running", 0
    run.past[:] = [(time.monotonic(), Run(ENTITY, "p", run.name))]


@pytest.mark.parametrize("lagging", [FIELDS[:1], FIELDS[1:2], FIELDS[2:3], FIELDS[3:], FIELDS])
def test_no_lag_doubles_a_row_or_fails_an_export(wandb, lagging):
    wandb.standin.lags = dict.fromkeys(lagging, 1.5)
    assert outcomes(wandb.export(training(50))) == {"created"}
    cut_short(wandb, 10)
    assert outcomes(wandb.export(training(50))) == {"extended"}
    whole = training(100) + summary(100)
    assert outcomes(wandb.export(whole, verify=True)) == {"extended"}
    # A run that seems to be open still is closed again, with no rows.
    assert outcomes(wandb.export(whole)) <= {"unchanged", *["extended"] * ("state" in lagging)}
    assert [(run.curves, run.finals) for run in wandb.runs()] == [
        (curves_of(training(100)), FINALS)
    ]


def test_an_export_that_arrived_waits_for_no_summary_history_or_listing(wandb):
    wandb.standin.lags = dict.fromkeys(FIELDS[:3], FOR_EVER)
    stages = [training(6) + summary(6)] * 2
    assert [outcomes(wandb.export(records)) for records in stages] == [{"created"}, {"unchanged"}]
    assert outcomes(wandb.export(training(6, seed=1))) == {"created"}
    assert len({run.name for run in wandb.runs()}) == 2


@pytest.mark.parametrize("replaced", [0, 2])
def test_another_machine_that_cannot_list_a_run_yet_does_not_double_it(
    wandb, monkeypatch, tmp_path, replaced
):
    wandb.standin.lags = {"listing": FOR_EVER}
    wandb.export(training(6))
    for _ in range(replaced):
        wandb.export(training(6), replace=True)
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "other"))
    wandb.export(training(12))
    assert [run.curves for run in wandb.runs()] == [curves_of(training(12))]


def test_a_run_that_is_not_listed_yet_is_known_under_another_name(wandb, tmp_path):
    wandb.standin.lags = {"listing": FOR_EVER}
    wandb.export(save_state(tmp_path / "sft", training(6)))
    assert outcomes(wandb.export(save_state(tmp_path / "copy", training(6)))) == {"unchanged"}


def test_nothing_is_written_while_the_history_never_matches_its_count(wandb, monkeypatch):
    wandb.export(training(50))
    cut_short(wandb, 10)
    wandb.standin.lags = {"history": FOR_EVER}
    before = wandb.stored_bytes()
    monkeypatch.setenv("LOGEXPORT_TIMEOUT", "0.3")
    assert "counts 10 rows" in wandb.export(training(50))[0].error
    assert wandb.stored_bytes() == before


def test_rows_that_arrive_after_the_read_back_are_not_sent_again(wandb, monkeypatch):
    wandb.export(training(50))
    run, graphql = wandb.raw_run("run"), wandb.standin.graphql
    late = run.lines[10:15]
    cut_short(wandb, 10)

    def then_the_late_rows(query, **more):
        answer = graphql(query, **more)
        if "HistoryPage" in query and len(run.lines) == 10:
            run.lines += late
        return answer

    monkeypatch.setattr(wandb.standin, "graphql", then_the_late_rows)
    assert outcomes(wandb.export(training(50))) == {"extended"}
    assert [run.curves for run in wandb.runs()] == [curves_of(training(50))]


@pytest.mark.parametrize("lost", [slice(0, 1), slice(2, 4), slice(None)], ids=str)
@pytest.mark.parametrize("keeps_summary", [True, False])
def test_rows_that_a_sync_lost_are_sent_again(wandb, monkeypatch, lost, keeps_summary):
    file_stream = wandb.standin.file_stream

    def losing_rows_once(run, request):
        answer = file_stream(run, request)
        if request.get("complete"):
            del run.lines[lost]
            run.summary = run.summary if keeps_summary else "{}"
            wandb.standin.file_stream = file_stream
        return answer

    monkeypatch.setattr(wandb.standin, "file_stream", losing_rows_once)
    assert outcomes(wandb.export(training(12), verify=True)) <= {"extended", "replaced"}
    assert [run.curves for run in wandb.runs()] == [curves_of(training(12))]


def test_a_run_that_lost_rows_is_not_rewritten_from_a_part_of_it(wandb):
    wandb.export(training(12))
    del wandb.raw_run("run").lines[3]
    wandb.raw_run("run").archived = 0
    assert "holds only 5 of its 6 rows" in wandb.export(training(6))[0].error


def test_runs_with_equal_losses_cost_what_distinct_ones_do(wandb, tmp_path):
    equal_losses(tmp_path / "runs", 300)
    statuses, calls = calls_of(wandb, tmp_path / "runs")
    assert (statuses, calls <= (CALLS_OF_A_SYNC + 2) * 300) == ({"created"}, True)
    statuses, calls = calls_of(wandb, tmp_path / "runs")
    assert (statuses, calls <= 20) == ({"unchanged"}, True)


@pytest.mark.slow
def test_300_runs_under_the_free_plans_quota(wandb, tmp_path, monkeypatch):
    wandb.standin.quota, wandb.standin.period = 50, 1
    monkeypatch.setenv("LOGEXPORT_TIMEOUT", "4")
    runs = folder_of(tmp_path, 300)
    done = command(*wandb.arguments(runs))
    assert (done.returncode, done.stderr.count("limits the rate")) == (0, 1), done.stderr
    assert [len(run.lines) for run in wandb.standin.runs_of("p")] == [3] * 300
    assert wandb.standin.calls["graphql"] <= (CALLS_OF_A_SYNC + 1.1) * 300
    statuses, calls = calls_of(wandb, runs)
    assert (statuses, calls <= 8) == ({"unchanged"}, True)


def test_one_run_costs_five_calls_however_large_the_project(wandb):
    assert calls_of(wandb, training(6)) == ({"created"}, CALLS_OF_A_SYNC + 2)
    config = wandb.raw_run("run").config
    for n in range(5000):
        own = {"logexport": {"value": {**config["logexport"]["value"], "key": f"v{n}"}}}
        wandb.standin.runs[f"{ENTITY}/p/{n}"] = Run(ENTITY, "p", str(n), own)
    assert calls_of(wandb, training(6, seed=1), run_name="b") == ({"created"}, CALLS_OF_A_SYNC + 2)
    assert calls_of(wandb, training(6)) == ({"unchanged"}, 1)


def test_a_state_that_lags_costs_no_call(wandb):
    wandb.standin.lags = {"state": FOR_EVER}
    assert calls_of(wandb, training(6)) == ({"created"}, CALLS_OF_A_SYNC + 2)


def test_a_server_that_hangs_while_it_limits_the_rate(wandb, monkeypatch):
    with FaultyProxy(wandb.standin.url) as proxy, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("WANDB_BASE_URL", proxy.url)
        proxy.fail(429, on="file_stream")
        results = pool.submit(wandb.export, training(4000))
        eventually(lambda: proxy.struck)
        proxy.fail("hang")
        assert "does not answer" in results.result()[0].error


def test_a_slow_link_outlasts_the_timeout(wandb, monkeypatch):
    with FaultyProxy(wandb.standin.url, bytes_a_second=60_000) as proxy:
        monkeypatch.setenv("WANDB_BASE_URL", proxy.url)
        assert outcomes(wandb.export(training(4000))) == {"created"}
    assert [run.curves for run in wandb.runs()] == [curves_of(training(4000))]


@pytest.mark.parametrize("project", ["runs", "sweeps"])
def test_a_project_may_be_called_like_a_part_of_a_path(wandb, project):
    tracker = WandbTracker(wandb.standin, project)
    statuses = [outcomes(tracker.export(training(steps), verify=True)) for steps in (6, 12, 12)]
    assert statuses == [{"created"}, {"extended"}, {"unchanged"}]


@pytest.mark.parametrize("status", [400, 409, 410])
def test_a_deleted_runs_id_is_passed_over(wandb, status):
    wandb.standin.deleted_status, wandb.standin.lags = status, {"listing": FOR_EVER}
    wandb.export(training(6))
    wandb.delete("run")
    assert [(run.name, run.status) for run in wandb.export(training(6))] == [("run", "created")]


def test_a_deleted_run_that_is_still_listed_leaves_its_name(wandb):
    wandb.export(training(6))
    wandb.standin.catch_up()
    wandb.standin.lags = {"listing": FOR_EVER}
    wandb.delete("run")
    assert [(run.name, run.status) for run in wandb.export(training(6))] == [("run", "created")]


def test_dotted_params_can_be_filtered(wandb):
    params = {"lora.r": 8, "lora.init.kind": "x", "a": 1, "a.b": 2, "c..d": 3, "logexport.key": 4}
    wandb.export(training(6), params=params)
    assert wandb.raw_run("run").matches({"config.lora.r": 8, "config.lora.init.kind": "x"})
    assert wandb.runs()[0].params == {key: str(value) for key, value in params.items()}
    assert outcomes(wandb.export(training(6), params=params)) == {"unchanged"}


def test_a_wrong_team_is_named_with_the_right_ones(wandb):
    [result] = wandb.export(training(6), entity="lob")
    assert re.search(f"'lob/p' .*permission denied.*--entity.*: {TEAM}", result.error)
    assert outcomes(wandb.export(training(6), entity=TEAM)) == {"created"}


def test_a_refused_sync_gives_the_servers_reason(wandb, monkeypatch):
    with FaultyProxy(wandb.standin.url) as proxy:
        monkeypatch.setenv("WANDB_BASE_URL", proxy.url)
        proxy.fail(400, on="file_stream", reason=b'{"error": "storage limit exceeded"}')
        assert "(400: storage limit exceeded)" in wandb.export(training(6))[0].error


def test_a_changed_private_name_is_said_to_be_one(wandb, monkeypatch):
    change = "from wandb.apis.public.service_api import ServiceApi; del ServiceApi.execute_graphql"
    monkeypatch.setattr(isolated, "_START", f"{change}; {isolated._START}")
    [result] = logexport.export(training(6), "wandb").runs
    assert re.search(
        f"private name.*{OLDEST} to {NEWEST}.*--offline.*uv tool install", result.error
    )
    assert f'"wandb>={OLDEST}"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "harshness",
    [
        {"most_fields": 10},
        {"most_fields": 0, "too_large_status": 200},
        {"largest_page": 50, "too_large_status": 413},
        {"filters": "refused", "most_fields": 0, "largest_page": 50},
        {"filters": "ignored"},
        {"filters": "empty"},
        {"filters": "empty for config"},
    ],
    ids=str,
)
def test_a_server_that_takes_less_than_is_asked_doubles_no_run(
    wandb, tmp_path, monkeypatch, harshness
):
    """The second export is of another machine and under other names, so no id is foreseen."""
    for n in range(60):
        wandb.standin.runs[f"{ENTITY}/p/{n}"] = Run(ENTITY, "p", str(n))
    vars(wandb.standin).update(harshness)
    assert outcomes(wandb.export(folder_of(tmp_path, 12))) == {"created"}
    monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "other"))
    moved = [run.rename(run.with_name(f"moved-{run.name}")) for run in tmp_path.glob("runs/*")]
    assert outcomes(wandb.export(moved)) == {"unchanged"}
    assert len(wandb.standin.runs_of("p")) == 72


def test_a_refused_size_is_not_asked_for_again(wandb, tmp_path):
    wandb.standin.most_fields = 10
    wandb.export(training(6, seed=99))
    wandb.export(folder_of(tmp_path, 30))
    assert wandb.standin.calls["too large"] == 1


def test_a_wide_page_of_history_that_is_refused_is_asked_for_in_parts(wandb):
    wandb.standin.archives, wandb.standin.widest_history = False, 1000
    assert outcomes(wandb.export(training(3000), verify=True)) == {"created"}
    assert wandb.standin.calls["too large"] > 0


def test_an_artifact_behind_a_page_of_wandbs_own_keeps_a_run(wandb):
    wandb.export(training(6))
    wandb.raw_run("run").artifacts += [("rows", "wandb-history")] * 60 + [("weights", "model")]
    assert "weights" in " ".join(wandb.export(training(6), replace=True)[0].notes)


def test_a_control_character_in_someone_elses_run_fails_nothing(wandb):
    theirs = Run(ENTITY, "p", "theirs", summary='{"text": "a\x1bb\n"}', meta={"displayName": "run"})
    wandb.standin.runs[theirs.path] = theirs
    assert outcomes(wandb.export(training(6))) == {"created"}


def test_a_list_is_a_list_in_the_config_and_text_stays_text(wandb):
    params = {"weights": [1.0, 0.5], "modules": ["q", "v"], "none": [], "text": "[1, 2]"}
    wandb.export(training(6), params=params)
    config = wandb.raw_run("run").config
    assert {key: config[key]["value"] for key in params} == params
    assert outcomes(wandb.export(training(6), params=params)) == {"unchanged"}
    assert outcomes(wandb.export(training(12))) == {"extended"}
    config = wandb.raw_run("run").config
    assert {key: config[key]["value"] for key in params} == params


@pytest.mark.parametrize("options", [{}, {"offline": "runs"}, {"dry_run": True}], ids=str)
def test_a_group_that_wandb_would_refuse_is_refused_first(wandb, options):
    assert "128 characters" in wandb.export(training(6), group="g" * 129, **options)[0].error
    assert (wandb.standin.runs, list(Path().glob("runs/*/*"))) == ({}, [])
    assert outcomes(wandb.export(training(6), group="g" * 128, **options)) == {"created"}


@pytest.mark.parametrize(("setting", "files"), [("offline", 1), ("disabled", 0)])
def test_what_wandbs_own_command_has_set_is_obeyed(wandb, setting, files):
    subprocess.run([sys.executable, "-m", "wandb", setting], check=True, capture_output=True)
    [result] = wandb.export(training(6))
    assert (wandb.standin.runs, len(list(Path().glob("wandb/*/*.wandb")))) == ({}, files)
    assert files or "wandb enabled" in result.error


def test_the_check_for_the_real_service_passes_on_the_stand_in(wandb):
    wandb.standin.lags = dict.fromkeys(FIELDS, 0.3)
    done = subprocess.run([sys.executable, ROOT / "checks/wandb_login.py"], **AS_TEXT)
    steps = re.findall(r"^ok +(\w+)", done.stdout, re.M)
    assert (steps, done.returncode) == (["export", "repeat", "extend", "verify", "remove"], 0)
    assert wandb.standin.runs == {}


def test_that_check_fails_on_a_service_that_changes_a_value(wandb, monkeypatch):
    file_stream = wandb.standin.file_stream

    def changing_values(run, request):
        answer = file_stream(run, request)
        run.lines[:] = [json.dumps({**json.loads(line), "train/loss": 9}) for line in run.lines]
        return answer

    monkeypatch.setattr(wandb.standin, "file_stream", changing_values)
    done = subprocess.run([sys.executable, ROOT / "checks/wandb_login.py"], **AS_TEXT)
    assert (done.stdout.count("FAILED export"), done.returncode) == (1, 1)
