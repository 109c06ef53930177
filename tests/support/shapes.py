"""Folders whose runs a careless matcher compares each with every other. Each takes a count."""

import os
import random
import shutil

from logexport.testing.logs import LAUNCH, save_arguments, save_events, save_state, summary

PLAN = {"max_steps": 60, "save_steps": 10}


def history(first, last, seed, of_losses=None):
    """A record at every second step. `of_losses` seeds the losses, if not `seed`."""
    records = []
    for step in range(first, last + 1, 2):
        own, shared = (random.Random(f"{s}/{step}") for s in (seed, of_losses or seed))
        values = {"loss": round(1 + shared.random(), 4), "grad_norm": 1 + own.betavariate(2, 2)}
        records.append({**values, "learning_rate": 0.1, "epoch": step / 20, "step": step})
    return records


def ending(step, number):
    return [summary(step)[0] | {"train_runtime": 48.0 + number, "epoch": step / 20}]


def save_console(path, records, modified, total=60):
    """Each line stands between two drawings of the bar, as tqdm writes it."""
    lines = []
    for record in records:
        bar = f"\r{100 * record['step'] // total}%|#| {record['step']}/{total} [00:01]"
        shown = {k: v for k, v in record.items() if k not in ("step", "total_flos", "train_loss")}
        lines.append(f"{bar}\r{' ' * 20}\r{shown}\n{bar}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines), newline="")
    os.utime(path, (modified, modified))


def distinct_runs(top, count):
    for n in range(count):
        save_state(top / f"job{n}", history(2, 60, n) + ending(60, 0), **PLAN)
    return count


def equal_losses(top, count):
    for n in range(count):
        save_state(top / f"job{n}", history(2, 60, n, of_losses="all") + ending(60, 0), **PLAN)
    return count


def equal_but_for_evaluations(top, count):
    for n in range(count):
        evaluation = {"eval_f1": random.Random(n).random(), "step": 60}
        save_state(top / f"job{n}", [*history(2, 60, "all"), evaluation], **PLAN)
    return count


def equal_but_for_arguments(top, count):
    for n in range(count):
        save_arguments(save_state(top / f"job{n}", history(2, 60, "all"), **PLAN), seed=n)
    return count


def jobs_with_two_logs(top, count):
    for n in range(count):
        first, second = history(2, 26, n), history(22, 60, f"resumed {n}")
        save_state(top / f"job{n}", first[:10] + second + ending(60, n), logging_steps=2, **PLAN)
        save_console(top / f"logs/slurm-{2 * n}.out", first, LAUNCH + n)
        save_console(top / f"logs/slurm-{2 * n + 1}.out", second, LAUNCH + n + 3600)
    return count


def branches(top, count):
    """Half of them have saved a state, with the trunk's beginning."""
    trunk = history(2, 46, "trunk")
    save_events(top / "trunk", trunk, output_dir="trunk", **PLAN)
    save_state(top / "trunk/checkpoint-40", trunk[:20], **PLAN)
    for n in range(count - 1):
        own, given = history(22, 30, n), {"resume_from_checkpoint": "trunk/checkpoint-20"}
        given |= {"output_dir": f"cool{n}", "learning_rate": 1 / (n + 2)}
        save_events(top / f"cool{n}", own, LAUNCH + 100 + n, **given, **PLAN)
        if n % 2:
            save_state(top / f"cool{n}/checkpoint-30", trunk[:10] + own, **PLAN)
    return count


def checkpoints_in_one_folder(top, count):
    for n in range(count):
        step = 60 + 2 * n
        state = save_state(top / f"out/checkpoint-{step}", history(2, 60, n), global_step=step)
        save_arguments(state, seed=n)
    return count


def crashed_launches_in_one_folder(top, count):
    for n in range(count):
        records = history(2, 2, "all") + history(4, 8, n)
        save_events(top / "out", records, LAUNCH + 100 * n, **PLAN)
    return count


def logs_of_resumes(top, count):
    for n in range(count):
        first = 22 + 10 * (n % 3)
        save_console(top / f"slurm-{n}.out", history(first, 58, n), LAUNCH + n)
    return count


def one_run_with_resumes(top, count):
    """Each launch has an event file and a console log, and abandons two records."""
    total, saved = 10 * count + 10, []
    for n in range(count):
        own = history(10 * n + 2, 10 * n + 14, n)
        save_events(top / "out", own, LAUNCH + 100 * n, max_steps=total, save_steps=10)
        save_console(top / f"slurm-{n}.out", own, LAUNCH + 110 * n + 20, total)
        saved += own[:5]
    state = save_state(top / "out/checkpoint-0", saved, max_steps=total, save_steps=10)
    shutil.move(state, top / f"out/checkpoint-{10 * count}")
    return 1


SHAPES = {
    shape.__name__.replace("_", " "): shape
    for shape in (
        *(distinct_runs, equal_losses, equal_but_for_evaluations, equal_but_for_arguments),
        *(jobs_with_two_logs, branches, checkpoints_in_one_folder),
        *(crashed_launches_in_one_folder, logs_of_resumes, one_run_with_resumes),
    )
}
