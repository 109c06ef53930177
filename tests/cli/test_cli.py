"""What the commands print, and how they exit."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import logexport
from logexport.testing.logs import save_state, training
from support.commands import COMMAND, DATA
from support.commands import logexport as command
from support.loopback import eventually, free_port, running
from support.tensorboards import RunningTensorBoard

OUT = DATA / "live/out"


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )


def test_help_imports_no_tracker():
    done = command("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "click" in imported
    assert not imported & {"mlflow", "wandb", "tensorboard", "numpy", "fsspec"}


@pytest.mark.parametrize("name", ["", "tensorboard", "mlflow", "wandb", "inspect"])
def test_every_help_has_examples(name):
    assert re.search(rf"Examples:\n +logexport {name}", command(*name.split(), "--help").stdout)


def test_version_and_completion():
    assert logexport.__version__ in command("--version").stdout
    env = {
        "_LOGEXPORT_COMPLETE": "bash_complete",
        "COMP_WORDS": "logexport mlflow --expe",
        "COMP_CWORD": "2",
    }
    assert command(env=env).stdout.strip() == "plain,--experiment"


def test_lines_totals_and_json():
    assert (
        command("tensorboard", OUT).stdout
        == "created    tiny-first  109 points  tb_logs/tiny-first\n1 run: 1 created\n"
    )
    assert command("tensorboard", OUT, "--quiet").stdout == ""
    done = command("tensorboard", OUT, "missing.json", "--json")
    good, bad = json.loads(done.stdout)["runs"]
    expected = {"name": "tiny-first", "source": str(OUT), "status": "unchanged", "points": 109}
    assert good == expected | {
        "location": "tb_logs/tiny-first",
        "notes": [],
        "training": "finished",
    }
    assert (done.returncode, bad["status"], bad["error"]) == (
        1,
        "failed",
        "missing.json: No such file or directory",
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["nothing"],
        ["tensorboard"],
        *(
            ["tensorboard", OUT, o]
            for o in (
                "--param=x",
                "--start-time=soon",
                "--naming=x",
                "--run-name=",
                "--logdir=s3://x",
                "--port=6006",
                "--where=steps",
                "--where=steps>many",
                "--remove",
            )
        ),
    ],
)
def test_a_wrong_call_exits_with_2(arguments):
    assert command(*arguments).returncode == 2
    assert os.listdir() == []


def test_no_run_exits_with_1():
    assert command("tensorboard", ".").returncode == 1
    assert command("tensorboard", OUT, "--skip=*").returncode == 1
    assert "leave no metric" in command("tensorboard", OUT, "--include=x").stderr
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("mlflow", "mlflow", ["mlflow", OUT]),
        ("wandb", "wandb", ["wandb", OUT]),
        ("fsspec", "remote", ["inspect", "hf://a/b"]),
    ],
)
def test_a_missing_extra_gives_the_install_command(module, extra, arguments):
    done = python(
        f"import sys; sys.modules['{module}'] = None; import logexport.__main__", *arguments
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f'pip install ".[{extra}]"' in done.stderr


def test_repeated_notes_are_summed_up(tmp_path):
    for seed in range(30):
        save_state(tmp_path / f"run{seed:02}", [{"loss": 1}] * (seed + 1) + training(6, seed))
    note, more = [
        line
        for line in command("tensorboard", tmp_path).stdout.splitlines()
        if line.startswith("note")
    ]
    assert note.startswith("note: run00: 1 record(s) with no usable step")
    assert more == "note: 29 more notes of that kind; --json lists them"


def test_inspect_json_is_strict():
    shown = command("inspect", DATA / "edge/out", "--json", "--include=*_nan", "--exclude=x").stdout
    report = json.loads(shown, parse_constant=pytest.fail)
    assert report["runs"][0]["metrics"][0]["last_value"] == "NaN"
    assert report["notes"] == ["--exclude 'x' matched no metric"]


def test_names_are_never_markup_or_control_codes(tmp_path):
    save_state(tmp_path / "[bold]x", [{"step": 1, "[/red]\x1b[2J": 1, "\x1b[1mtext": "a"}])
    shown = command("inspect", tmp_path).stdout + command("tensorboard", tmp_path).stdout
    assert "train/[/red]_[2J" in shown
    assert "created    [bold]x" in shown


@pytest.mark.parametrize("no_color", ["", "1"])
def test_progress_on_a_terminal_unless_no_color(no_color):
    reader, terminal = pty.openpty()
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    arguments = [*COMMAND, "tensorboard", "-", "--run-name=slow"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=terminal, stderr=terminal, env=env
    ) as process:
        os.close(terminal)
        shown = b""
        while not no_color and b"Exporting" not in shown:
            shown += os.read(reader, 9999)
        time.sleep(1 if no_color else 0)
        process.communicate(json.dumps(training(6)).encode())
    with open(reader, "rb", buffering=0) as rest, suppress(OSError):
        while chunk := rest.read(9999):
            shown += chunk
    assert b"1 run: 1 created" in shown
    assert (b"\x1b" in shown) == (b"Exporting" in shown) == (not no_color)


def test_serve_shows_every_point_on_loopback(tmp_path):
    out = save_state(tmp_path / "sft", training(3000))
    with running(
        [*COMMAND, "tensorboard", out, "--serve", f"--port={(port := free_port())}"],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        url = next(
            filter(None, (re.search(r"http://127.0.0.1:\d+", line) for line in process.stderr))
        )[0]
        assert url.endswith(f":{port}")
        eventually(lambda: len(RunningTensorBoard(url).curve("sft", "train/loss")) == 1500)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.parametrize("mode", [[], ["--json"]])
@pytest.mark.parametrize(("output", "code"), [("closed pipe", 0), ("/dev/full", 1)])
def test_output_that_cannot_be_written_stops_no_export(tensorboard, tmp_path, output, code, mode):
    for seed in range(3):
        save_state(tmp_path / str(seed), training(6, seed))
    if output == "closed pipe":
        reader, output = os.pipe()
        os.close(reader)
    elif not os.path.exists(output):
        pytest.skip("this system has no full device")
    with open(output, "wb") as stream:
        arguments = [*COMMAND, *tensorboard.arguments(tmp_path), *mode]
        done = subprocess.run(arguments, stdout=stream, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, len(tensorboard.runs())) == (code, 3)
    assert done.stderr.count("\n") == done.stderr.count("its output was lost") == code


def test_a_param_is_a_number_unless_that_would_change_it():
    numbers = {
        "0.00005": 5e-5,
        "1e3": 1e3,
        "2E-4": 2e-4,
        ".5": 0.5,
        "-3": -3,
        "0.10": 0.1,
        "2.0": 2.0,
    }
    texts = ["007", "1.10", "12345e6", "1e999", "1_000", " 1", "nan", "1.2.3", "٣", ""]
    given = [f"--param=k{n}={text}" for n, text in enumerate([*numbers, *texts])]
    params = json.loads(command("inspect", OUT, "--json", *given).stdout)["runs"][0]["params"]
    assert repr([params[f"k{n}"] for n in range(len(given))]) == repr([*numbers.values(), *texts])


def test_a_suggested_path_is_no_option():
    assert command("wandb", OUT, "--offline=-x").stdout.endswith("wandb sync ./-x/offline-run-*\n")
    done = command("mlflow", OUT, "--tracking-uri=-y", env={"MLFLOW_ALLOW_FILE_STORE": "true"})
    assert "--backend-store-uri ./-y\n" in done.stdout


ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_an_ascii_locale_changes_no_name(tracker, tmp_path):
    out = save_state(tmp_path / "模型-é", training(6))
    done = command(*tracker.arguments(out), "--param=ü=ö", env=ASCII)
    assert (done.returncode, done.stdout.split()[:2]) == (0, ["created", "模型-é"])
    save_state(out, training(12))
    code = "import logexport, sys, json; options = json.loads(sys.argv[3])\n"
    code += "print(ascii(logexport.export(*sys.argv[1:3], **options).runs[0][::2]))"
    arguments = [sys.executable, "-c", code, out, tracker.name, json.dumps(tracker.options)]
    done = subprocess.run(arguments, env=os.environ | ASCII, capture_output=True, text=True)
    assert done.stdout.startswith(ascii(("模型-é", "extended"))[:-1])
    assert [(run.name, run.params["ü"]) for run in tracker.runs()] == [("模型-é", "ö")]


@pytest.mark.parametrize(("answer", "code", "left"), [("y", 0, 0), ("", 1, 1)])
def test_remove_asks_on_a_terminal(tensorboard, answer, code, left):
    tensorboard.export(OUT)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    arguments = [*COMMAND, *tensorboard.arguments(OUT), "--remove"]
    done = subprocess.run(arguments, stdin=terminal, stdout=terminal, stderr=terminal, timeout=60)
    assert re.search(rb"tiny-first  109 points.*\n.*Remove 1 run\?", os.read(keyboard, 9999))
    assert (done.returncode, len(tensorboard.runs())) == (code, left)


def test_remove_needs_yes_elsewhere(tensorboard):
    tensorboard.export(OUT)
    arguments = [*tensorboard.arguments(OUT), "--remove"]
    assert "needs --yes" in command(*arguments, stdin=subprocess.DEVNULL).stderr
    assert command(*arguments, "--dry-run").stdout.startswith("removed    tiny-first")
    assert command(*arguments, "--yes").stdout.endswith("1 run: 1 removed\n")
    assert list(tensorboard.logdir.iterdir()) == []


def test_closed_streams_stop_no_export(tensorboard):
    done = subprocess.run(
        ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, *tensorboard.arguments(OUT)]
    )
    assert (done.returncode, len(tensorboard.runs())) == (0, 1)
