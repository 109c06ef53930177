"""A job that is preempted and resumed is one run, whatever becomes of its console log."""

import pytest

from logexport.testing.logs import LAUNCH, save_state
from support.shapes import PLAN, ending, history, save_console

FIRST, SECOND = history(2, 26, "first"), history(22, 60, "second")
RESUMED = FIRST[:10] + SECOND


@pytest.mark.many_exports
@pytest.mark.parametrize("is_inside", [False, True], ids=["beside its folder", "in its folder"])
@pytest.mark.parametrize("log", ["appended", "truncated", "new"])
def test_at_every_moment_of_its_export(tracker, tmp_path, log, is_inside):
    out = tmp_path / "out"
    first_log = (out if is_inside else tmp_path) / "slurm-1.out"
    second_log = first_log.with_name("slurm-2.out") if log == "new" else first_log
    save_state(out / "checkpoint-20", FIRST[:10], logging_steps=2, **PLAN)
    save_console(first_log, FIRST, LAUNCH)
    tracker.export(tmp_path)
    for step in (24, 34, 60):
        records = [record for record in SECOND if record["step"] <= step]
        save_console(second_log, FIRST + records if log == "appended" else records, LAUNCH + step)
        if saved := [r for r in RESUMED if step > 30 and r["step"] <= step // 10 * 10]:
            save_state(out / f"checkpoint-{saved[-1]['step']}", saved, logging_steps=2, **PLAN)
        if step == 60:
            save_state(out, RESUMED + ending(60, 0), logging_steps=2, **PLAN)
        assert [run.error for run in tracker.export(tmp_path, verify=True) if run.error] == []
        # Until the next checkpoint, nothing links a new log elsewhere to the job.
        is_unlinked = (log, is_inside, step) == ("new", False, 24)
        run, *others = tracker.runs()
        assert (run.name, len(others)) == ("out", is_unlinked)
        expected = FIRST if is_unlinked else [r for r in RESUMED if r["step"] <= step]
        assert dict(run.curves["train/loss"]) == pytest.approx(
            {r["step"]: r["loss"] for r in expected}
        )
