"""Times logexport beside the scripts that people write, and prints Markdown tables.

python benchmarks/run.py [--repeats N] [--inputs DIR] [WORD ...]

With words, only the rows whose label has one of them are run.
"""

import argparse
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import destinations as to
from inputs import (
    event_file,
    folders_with_events,
    haystack,
    mlruns,
    one_log,
    output_folders,
    sweep,
    wandb_file,
)
from support import loopback
from support.proxy import FaultyProxy
from support.wandb_standin import StandIn


def log(steps, shape="plain"):
    return partial(one_log, steps=steps, shape=shape)


def folder(runs, steps=500):
    return partial(output_folders, runs=runs, steps=steps)


QUOTA_BOUND = 300  # seconds; a job that waits so long gives the same time in every round
SHAPES = ("interleaved", "sparse", "nan", "eval", "crlf", "one-line", "jsonl", "csv")
AGAINST_PEERS = [
    ("TensorBoard, small", to.TensorBoard, log(500), "tb-fastest"),
    ("TensorBoard, 100,000 steps", to.TensorBoard, log(100_000), "tb-fastest"),
    ("TensorBoard, folder of 200", to.TensorBoard, folder(200), "tb-fastest"),
    ("TensorBoard, small", to.TensorBoard, log(500), "tb-scalar"),
    ("TensorBoard, 10,000 steps", to.TensorBoard, log(10_000), "tb-scalar"),
    ("MLflow SQLite, small", to.MlflowFile, log(500), "mlflow"),
    ("MLflow SQLite, 10,000 steps", to.MlflowFile, log(10_000), "mlflow"),
    ("MLflow server, folder of 10", to.MlflowServer, folder(10), "mlflow"),
    ("W&B offline, 100,000 steps", to.WandbOffline, log(100_000), "wandb"),
    ("W&B stand-in, 100,000 steps", to.WandbStandIn, log(100_000), "wandb"),
    ("W&B stand-in, folder of 50", to.WandbStandIn, folder(50), "wandb"),
    ("W&B stand-in, small", to.WandbStandIn, log(500), "wandb"),
    *(
        (f"TensorBoard, 100,000 steps, {s}", to.TensorBoard, log(100_000, s), "tb-fastest")
        for s in SHAPES
    ),
    *(
        (f"TensorBoard, {size}, {s}", to.TensorBoard, log(steps, s), "tb-fastest")
        for s in ("console", "notebook")
        for size, steps in (("small", 500), ("100,000 steps", 100_000))
    ),
    ("TensorBoard, 1,000 steps, wide", to.TensorBoard, log(1000, "wide"), "tb-fastest"),
    ("MLflow SQLite, 10,000 steps, sparse", to.MlflowFile, log(10_000, "sparse"), "mlflow"),
    ("MLflow SQLite, 100 steps, wide", to.MlflowFile, log(100, "wide"), "mlflow"),
    ("W&B offline, 100,000 steps, sparse", to.WandbOffline, log(100_000, "sparse"), "wandb"),
    ("W&B offline, 1,000 steps, wide", to.WandbOffline, log(1000, "wide"), "wandb"),
    (
        "TensorBoard, folder of 200 with events",
        to.TensorBoard,
        partial(folders_with_events, runs=200),
        "events-to-tb",
    ),
    (
        "W&B stand-in at 200 calls a minute, folder of 300",
        to.LimitedWandb,
        folder(300, 30),
        "wandb",
    ),
    ("MLflow server 50 ms away, folder of 10", to.DistantMlflow, folder(10), "mlflow"),
    ("W&B stand-in 50 ms away, folder of 50", to.DistantWandb, folder(50), "wandb"),
]
# A label, the input, and the peer that only reads it.
READERS = [
    ("inspect, event file of 20,000 steps", partial(event_file, steps=20_000), "read-events"),
    ("inspect, event file of 20,000 steps", partial(event_file, steps=20_000), "tbparse"),
    ("inspect, console log of 100 MB", log(110_000, "console"), "read-console"),
    ("inspect, notebook of 50,000 rows", log(50_000, "notebook"), "read-html"),
    ("inspect, .wandb file of 100,000 rows", partial(wandb_file, steps=100_000), "read-wandb"),
    ("inspect, mlruns/ of 200 runs", partial(mlruns, runs=200), "read-mlruns"),
    ("inspect, mlruns/ of 200 short runs", partial(mlruns, runs=200, steps=50), "read-mlruns"),
    ("inspect, 3 runs among 100,000 files", partial(haystack, files=100_000), "grep"),
]


def export(destination, source, *options):
    return [*destination.logexport(source), *options]


def inspect(_, source):
    return [*to.LOGEXPORT, "inspect", str(source)]


def python_api(destination, source):
    code = "import logexport, sys; logexport.export(sys.argv[1], 'tensorboard', logdir=sys.argv[2])"
    return [sys.executable, "-c", code, str(source), destination.place]


def verify(destination, source):
    return export(destination, source, "--verify")


def grown(begin_alike):
    return (partial(sweep, runs=3000, steps=n, begin_alike=begin_alike) for n in (10, 20))


CROWD = folder(5000, steps=3)
# A label, the destination, what it holds beforehand, the input, and the command.
ALONE = [
    ("TensorBoard, 100,000 steps", to.TensorBoard, None, log(100_000), export),
    ("TensorBoard, 1,000,000 steps", to.TensorBoard, None, log(1_000_000), export),
    ("TensorBoard, 100,000 steps, Python API", to.TensorBoard, None, log(100_000), python_api),
    ("TensorBoard, small, Python API", to.TensorBoard, None, log(500), python_api),
    ("TensorBoard, 100,000 steps, --verify", to.TensorBoard, None, log(100_000), verify),
    ("MLflow SQLite, 10,000 steps, --verify", to.MlflowFile, None, log(10_000), verify),
    ("W&B offline, 100,000 steps, --verify", to.WandbOffline, None, log(100_000), verify),
    ("W&B offline, 1,000,000 steps", to.WandbOffline, None, log(1_000_000), export),
    ("inspect, small", to.TensorBoard, None, log(500), inspect),
    ("inspect, 100,000 steps", to.TensorBoard, None, log(100_000), inspect),
    *(
        (f"inspect, {shape} of {steps:,} steps", to.TensorBoard, None, make, inspect)
        for steps in (10_000, 100_000)
        for shape, make in (
            ("event file", partial(event_file, steps=steps)),
            ("console log", log(steps, "console")),
            ("notebook", log(steps, "notebook")),
        )
    ),
    ("TensorBoard, folder of 10", to.TensorBoard, None, folder(10), export),
    ("TensorBoard, folder of 200", to.TensorBoard, None, folder(200), export),
    ("TensorBoard, folder of 200, unchanged", to.TensorBoard, folder(200), folder(200), export),
    ("MLflow SQLite, folder of 200", to.MlflowFile, None, folder(200), export),
    ("MLflow SQLite, folder of 200, unchanged", to.MlflowFile, folder(200), folder(200), export),
    ("W&B stand-in, folder of 200", to.WandbStandIn, None, folder(200), export),
    ("W&B stand-in, folder of 200, unchanged", to.WandbStandIn, folder(200), folder(200), export),
    ("TensorBoard, small, beside 5,000 runs", to.TensorBoard, CROWD, log(500), export),
    ("MLflow SQLite, small, beside 5,000 runs", to.MlflowFile, CROWD, log(500), export),
    ("W&B stand-in, small, beside 5,000 runs", to.WandbStandIn, CROWD, log(500), export),
    ("W&B offline, small", to.WandbOffline, None, log(500), export),
    ("W&B offline, small, beside 5,000 runs", to.WandbOffline, CROWD, log(500), export),
    *(
        (f"{tracker}, 3,000 growing runs, {likeness}", kind, *grown(likeness == "alike"), export)
        for tracker, kind in (("TensorBoard", to.TensorBoard), ("MLflow SQLite", to.MlflowFile))
        for likeness in ("distinct", "alike")
    ),
]


class Servers(ExitStack):
    """Each is started when a row first needs it."""

    def __init__(self, work):
        super().__init__()
        self.work = work

    @cached_property
    def empty_database(self):
        code = "import mlflow; mlflow.MlflowClient('sqlite:///empty.db').create_experiment('peer')"
        subprocess.run([sys.executable, "-c", code], cwd=self.work, check=True, capture_output=True)
        return self.work / "empty.db"

    @cached_property
    def standin(self):
        return self.enter_context(StandIn(archives=False))

    @cached_property
    def _mlflow(self):
        database = shutil.copy(self.empty_database, self.work / "served.db")
        server = loopback.mlflow_server(
            f"sqlite:///{database}", self.work, workers=4
        )  # its default
        return self.enter_context(server), database

    def emptied_mlflow(self):
        with closing(sqlite3.connect(self._mlflow[1])) as connection, connection:
            for table in ("metrics", "latest_metrics", "params", "tags", "runs"):
                connection.execute(f"DELETE FROM {table}")
        return self._mlflow

    def delayed(self, url):
        return self.enter_context(FaultyProxy(url, delay=0.05)).url


def timed(command, destination):
    launcher = [sys.executable, "-S", str(Path(__file__).with_name("timed.py"))]
    options = {"env": os.environ | destination.environment, "cwd": destination.folder}
    done = subprocess.run([*launcher, *command], capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return tuple(map(float, done.stdout.split()))


def figures(measurements):
    seconds, peaks = zip(*measurements, strict=True)
    shown = f"{statistics.median(seconds):#.3g}".rstrip(".")
    return f"{shown} s | {max(peaks) / 1e6:.0f} MB"


def race(servers, kind, given, peer, repeats):
    measured, arrived = {"peer": [], "ours": []}, {}
    while len(measured["ours"]) < repeats or sum(s for s, _ in measured["peer"]) < repeats:
        for who, results in measured.items():
            destination = kind(servers.work / "destination", servers)
            ours = destination.logexport(given.source)
            results.append(
                timed(
                    ours if who == "ours" else destination.peer(peer, given.last_states),
                    destination,
                )
            )
            arrived[who] = arrived.get(who) or to.fingerprint(destination.runs())
            shutil.rmtree(destination.folder)
        if measured["peer"][0][0] > QUOTA_BOUND:
            break
    if arrived["ours"] != arrived["peer"] or arrived["ours"].total() != len(given.last_states):
        sys.exit("logexport and the peer did not write the same points")
    return compared(peer, *measured.values())


def race_reader(servers, given, peer, repeats):
    destination = to.TensorBoard(servers.work / "destination", servers)
    commands = destination.peer(peer, given.last_states), inspect(destination, given.source)
    rounds = [[timed(command, destination) for command in commands] for _ in range(repeats)]
    shutil.rmtree(destination.folder)
    return compared(peer, *zip(*rounds, strict=True))


def compared(peer, theirs, ours):
    ratio = statistics.median(p[0] / o[0] for p, o in zip(theirs, ours, strict=True))
    return f"`{peer}` | {figures(theirs)} | {figures(ours)} | {ratio:.1f}x"


def solo(servers, kind, before, source, command, repeats):
    measured = []
    for _ in range(repeats):
        destination = kind(servers.work / "destination", servers)
        if before:
            timed(export(destination, before.source), destination)
        measured.append(timed(command(destination, source), destination))
        shutil.rmtree(destination.folder)
    return figures(measured)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--inputs", type=Path, help="keeps the generated logs for the next run")
    options = parser.parse_args()
    loopback.stay_on_this_machine()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def chosen(rows):
        return [row for row in rows if any(word in f"{row[0]}." for word in options.words)]

    with tempfile.TemporaryDirectory() as work, Servers(Path(work)) as servers:
        os.environ["WANDB_CACHE_DIR"] = work
        inputs = (options.inputs or Path(work, "inputs")).absolute()
        print(
            "| Job | Peer | Its time | Its memory | logexport | Memory | Ratio |\n"
            + "|---" * 7
            + "|"
        )
        for label, kind, make, peer in chosen(AGAINST_PEERS):
            print(
                f"| {label} | {race(servers, kind, make(inputs), peer, options.repeats)} |",
                flush=True,
            )
        for label, make, peer in chosen(READERS):
            row = race_reader(servers, make(inputs), peer, options.repeats)
            print(f"| {label} | {row} |", flush=True)
        print("\n| Job | Time | Memory |\n|---|---|---|")
        for label, kind, before, make, command in chosen(ALONE):
            row = solo(
                servers,
                kind,
                before and before(inputs),
                make(inputs).source,
                command,
                options.repeats,
            )
            print(f"| {label} | {row} |", flush=True)


if __name__ == "__main__":
    main()
