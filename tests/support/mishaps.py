"""What happens to a training's output on its way into a file."""

import csv
import io
import json
import random
import re

from support import printing

LABELS = ["{}: ", "10.0.0.{}: ", "[1,{}]<stdout>:", "[rank{}]: ", ""]


def is_record(line):
    return "'epoch': " in line


def as_lines(plan, bars):
    """Each bar and each record on a line of its own, as a log collector keeps them.

    `bars` is "every", "last" (the one before each record), "stale", "late" or "none".
    """
    draw, lines, drawn = random.Random(plan.seed), [], 0
    every = draw.randint(2, 9) if bars == "stale" else 1

    def advance(step):
        nonlocal drawn
        counts = [n for n in range(drawn + 1, step + 1) if n % every == 0 or n == plan.total]
        counts = counts if bars in ("every", "stale") and len(counts) < 9 else counts[-1:]
        lines.extend(printing.bar(done, plan.total)[1:] + "\n" for done in counts)
        drawn = max(drawn, step)

    lines.append(printing.bar(0, plan.total)[1:] + "\n")
    for record in plan.history():
        is_late = bars == "late" and "eval_loss" in record and 0 < record["step"] < plan.reached()
        advance(record["step"] + is_late)
        if "train_runtime" in record:  # a bar is drawn when it is closed
            lines.append(printing.bar(drawn, plan.total)[1:] + "\n")
        lines.append(printing.line(record, plan.version))
    advance(plan.reached())
    return list(filter(is_record, lines)) if bars == "none" else lines


def losing(lines, draw):
    """Without some of its losses and evaluations. Also gives how many."""
    records = [at for at, line in enumerate(lines) if is_record(line) and "train_" not in line]
    count = min(len(records), draw.choice([1, 1, 2, len(records) // 8]))
    lost = set(draw.sample(records, count))
    return [line for at, line in enumerate(lines) if at not in lost], count


def on_nodes(lines, draw):
    """As two or three nodes print them: line by line, in chunks, or one after the other."""
    label, size = draw.choice(LABELS), draw.choice([1, 7, 30, len(lines) + 1])
    nodes = range(draw.choice([2, 3]))
    return [
        label.format(node) + line.replace("'eval_runtime': 0.51", f"'eval_runtime': 0.5{node}")
        for start in range(0, len(lines), size)
        for node in nodes
        for line in lines[start : start + size]
    ]


def with_jumping_epochs(lines, draw):
    """As of a streamed data set, or a resume: the epoch leaps to the next whole number."""
    leap = draw.uniform(0.1, 0.9)

    def jumped(match):
        epoch = float(match[2])
        return f"{match[1]}{round(epoch + (epoch > leap) * (1 - leap), 2) if epoch else match[2]}"

    return [re.sub(r"('epoch': '?)([\d.]+)", jumped, line) for line in lines]


def wrapped(lines, platform, newest_first=False):
    entries = list(enumerate(lines, 1_740_000_000))[:: -1 if newest_first else 1]
    if platform == "docker":
        return "".join(json.dumps({"log": line, "time": str(t)}) + "\n" for t, line in entries)
    if platform == "kaggle":
        return json.dumps([{"stream_name": "out", "time": t, "data": line} for t, line in entries])
    if platform == "cloudwatch":
        events = [{"timestamp": t, "message": line.rstrip("\n")} for t, line in entries]
        return json.dumps({"events": events}, indent=4)
    text = io.StringIO()
    csv.writer(text).writerows([("timestamp", "message"), *((t, s.rstrip()) for t, s in entries)])
    return text.getvalue()
