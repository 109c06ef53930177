"""Times the export of ten times the runs, for shapes of input that are hard to match.

python benchmarks/scaling.py [WORD ...]

The times are the processor's, through the Python API, so that start-up does not flatter the ratio.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import logexport
from support.shapes import SHAPES

COUNTS = (50, 500)
ROUNDS = 3


def seconds_of(source, logdir, runs, status):
    began = time.process_time()
    report = logexport.export(source, "tensorboard", logdir=logdir)
    seconds = time.process_time() - began
    assert [run.error or run.status for run in report.runs] == [status] * runs, report
    return seconds


def measured(shape, count, work):
    """The best times of a first export and of an unchanged one."""
    source, logdir = work / "source", work / "tb"
    runs, rounds = shape(source, count), []
    for _ in range(ROUNDS):
        rounds.append([seconds_of(source, logdir, runs, s) for s in ("created", "unchanged")])
        shutil.rmtree(logdir)
    shutil.rmtree(source)
    return list(map(min, zip(*rounds, strict=True)))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    words = parser.parse_args().words
    few, many = COUNTS
    print(
        f"| Shape | First export of {few} | Of {many} | Ratio | Unchanged, {few} | {many} | Ratio |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as work:
        for name, shape in SHAPES.items():
            if any(word in name for word in words):
                times = zip(*(measured(shape, n, Path(work)) for n in COUNTS), strict=True)
                cells = (
                    f"{small:.3f} s | {large:.2f} s | {large / small:.1f}" for small, large in times
                )
                print(f"| {name.capitalize()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
