"""Subclass `ExporterContract`, and give it a `tracker` fixture with an empty destination."""

from __future__ import annotations

import json
import math
import shutil
from pathlib import Path

from logexport.testing.keep import KeepContract
from logexport.testing.logs import curves_of, save_state, summary, training
from logexport.testing.once import OnceContract
from logexport.testing.tracker import FINALS, HeldRun, Tracker, held_curves, send, statuses


class ExporterContract(KeepContract, OnceContract):
    def test_a_new_run_arrives_whole(self, tracker: Tracker, tmp_path: Path) -> None:
        out = save_state(tmp_path / "sft", training(12) + summary(12), max_steps=12)
        [result] = send(tracker, out, params={"data": "v2"}, verify=True)
        assert (result.name, result.status, result.points, result.error) == (
            "sft",
            "created",
            14,
            None,
        )
        params = {"max_steps": "12", "data": "v2"}
        assert tracker.runs() == [HeldRun("sft", curves_of(training(12)), FINALS, params)]

    def test_nan_and_large_steps_are_data(self, tracker: Tracker) -> None:
        records = [{"step": 0, "loss": math.nan}, {"step": 2**33, "loss": 2.0}]
        assert statuses(tracker, records) == ["created"]
        assert repr(tracker.runs()[0].curves) == repr({"train/loss": [(0, math.nan), (2**33, 2.0)]})
        assert statuses(tracker, records) == ["unchanged"]

    def test_a_growing_run_ends_as_if_exported_once(self, tracker: Tracker, tmp_path: Path) -> None:
        out = tmp_path / "sft"
        assert statuses(tracker, save_state(out / "checkpoint-6", training(6))) == ["created"]
        assert statuses(tracker, save_state(out / "checkpoint-12", training(12))) == ["extended"]
        save_state(out, training(18) + summary(18))
        assert statuses(tracker, out, verify=True) == ["extended"]
        assert statuses(tracker, out) == ["unchanged"]
        assert statuses(tracker, out / "checkpoint-6", verify=True) == ["unchanged"]
        assert tracker.runs() == [HeldRun("sft", curves_of(training(18)), FINALS, {})]

    def test_a_moved_and_reformatted_copy_is_unchanged(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        send(tracker, save_state(tmp_path / "sft", training(12) + summary(12), max_steps=12))
        lines = [json.dumps({k: str(r[k]) for k in reversed(r)}) for r in training(12)]
        (copy := tmp_path / "copy.jsonl").write_text("\r\n".join(lines), encoding="utf-16")
        [result] = send(tracker, copy)
        assert (result.status, result.name, result.notes) == ("unchanged", "sft", [])
        assert list(held_curves(tracker)) == ["sft"]

    def test_a_late_evaluation_reaches_its_step(self, tracker: Tracker, tmp_path: Path) -> None:
        for records in (training(6)[:-1], training(6), training(12)[:-1], training(18)):
            [result] = send(tracker, save_state(tmp_path / "sft", records))
            assert result.status in ("created", "extended")
        assert held_curves(tracker) == {"sft": curves_of(training(18))}

    def test_sweep_runs_that_begin_alike_stay_apart(self, tracker: Tracker, tmp_path: Path) -> None:
        send(tracker, save_state(tmp_path / "sweep/a", training(6)))
        other = training(6) + training(12, seed=1, after=6)
        assert statuses(tracker, save_state(tmp_path / "sweep/b", other)) == ["created"]
        save_state(tmp_path / "sweep/a", training(12))
        assert statuses(tracker, tmp_path / "sweep") == ["extended", "unchanged"]
        assert held_curves(tracker) == {"a": curves_of(training(12)), "b": curves_of(other)}

    def test_an_equal_history_has_the_first_claim(self, tracker: Tracker, tmp_path: Path) -> None:
        save_state(tmp_path / "all/b/out", training(6))
        send(tracker, tmp_path / "all")
        save_state(tmp_path / "all/a/out", training(12))
        assert statuses(tracker, tmp_path / "all") == ["created", "unchanged"]
        expected = {"a/out": curves_of(training(12)), "b/out": curves_of(training(6))}
        assert held_curves(tracker) == expected

    def test_equal_histories_with_other_arguments_are_two_runs(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        for name, rate in (("a", 0.5), ("b", 0.25), ("c", 0.5)):
            folder = save_state(tmp_path / "all" / name, training(6))
            (folder / "args.json").write_text(json.dumps({"learning_rate": rate}))
        assert statuses(tracker, tmp_path / "all") == ["created", "created", "unchanged"]
        rates = {run.name: run.params["learning_rate"] for run in tracker.runs()}
        assert rates == {"a": "0.5", "b": "0.25"}

    def test_a_branch_is_created_beside_the_run(self, tracker: Tracker, tmp_path: Path) -> None:
        send(tracker, save_state(tmp_path / "sft", training(18)))
        branch = training(6) + training(12, seed=1, after=6)
        [result] = send(tracker, save_state(tmp_path / "sft", branch))
        assert (result.status, result.name) == ("created", "run-2@sft")
        assert statuses(tracker, save_state(tmp_path / "sft", branch + training(24, after=12))) == [
            "extended"
        ]
        assert held_curves(tracker) == {
            "sft": curves_of(training(18)),
            result.name: curves_of(branch + training(24, after=12)),
        }

    def test_new_finals_params_and_tags_extend(self, tracker: Tracker, tmp_path: Path) -> None:
        out = save_state(tmp_path / "sft", training(6))
        send(tracker, out, params={"data": "v1"})
        assert statuses(tracker, save_state(out, training(6) + summary(6))) == ["extended"]
        assert statuses(tracker, save_state(out, training(6) + summary(6, 0.25))) == ["extended"]
        labels = {"params": {"data": "v2", "gpus": 8}, "tags": ["best", "team=nlp"]}
        assert statuses(tracker, out, **labels) == ["extended"]
        assert statuses(tracker, out, verify=True, **labels) == ["unchanged"]
        finals, params = {**FINALS, "final/train_loss": 0.25}, {"data": "v1", "gpus": "8"}
        assert tracker.runs() == [HeldRun("sft", curves_of(training(6)), finals, params)]

    def test_copies_in_one_export_do_not_undo_each_other(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        for name, ending in (("a", []), ("b", summary(6)), ("c", summary(6, 0.25))):
            save_state(tmp_path / "all" / name, training(6) + ending)
        (tmp_path / "all/b/args.json").write_text('{"seed": 7}')
        assert statuses(tracker, tmp_path / "all") == ["created", "extended", "unchanged"]
        assert statuses(tracker, tmp_path / "all") == ["unchanged"] * 3
        assert statuses(tracker, tmp_path / "all", replace=True) == [
            "unchanged",
            "replaced",
            "unchanged",
        ]
        assert tracker.runs() == [HeldRun("a", curves_of(training(6)), FINALS, {"seed": "7"})]

    def test_a_run_without_curves_is_known_by_its_finals(self, tracker: Tracker) -> None:
        assert statuses(tracker, summary(3)) == ["created"]
        assert statuses(tracker, summary(3), verify=True) == ["unchanged"]
        assert statuses(tracker, summary(3, 0.25)) == ["created"]
        assert sorted(run.finals["final/train_loss"] for run in tracker.runs()) == [0.25, 0.5]

    def test_a_name_keeps_its_meaning(self, tracker: Tracker) -> None:
        first, second = {"step": 1, "lr": 0.5}, {"step": 2, "learning_rate": 0.25}
        send(tracker, [first])
        assert statuses(tracker, [first, second], verify=True) == ["extended"]
        expected = {"train/learning_rate": [(1, 0.5)], "train/learning_rate_2": [(2, 0.25)]}
        assert held_curves(tracker) == {"run": expected}

    def test_a_deleted_run_comes_back(self, tracker: Tracker, tmp_path: Path) -> None:
        out = save_state(tmp_path / "sft", training(6))
        send(tracker, out)
        tracker.delete("sft")
        assert statuses(tracker, out) == ["created"]
        assert statuses(tracker, out) == ["unchanged"]
        assert held_curves(tracker) == {"sft": curves_of(training(6))}

    def test_other_naming_needs_replace(self, tracker: Tracker, tmp_path: Path) -> None:
        out = save_state(tmp_path / "sft", training(12))
        send(tracker, out)
        options = {"include": ["*loss"], "exclude": "eval/*", "rename": {"train/loss": "my loss"}}
        [result] = send(tracker, out, **options)
        assert result.status == "failed"
        assert "--replace" in str(result.error)
        assert statuses(tracker, out, replace=True, **options) == ["replaced"]
        assert held_curves(tracker) == {"sft": {"my loss": curves_of(training(12))["train/loss"]}}
        assert statuses(tracker, out, replace=True, run_name="new") == ["replaced"]
        assert held_curves(tracker) == {"new": curves_of(training(12))}

    def test_replace_never_loses_points(self, tracker: Tracker, tmp_path: Path) -> None:
        send(tracker, save_state(tmp_path / "sft", training(12) + summary(12)))
        for steps in (6, 12):
            shorter = save_state(tmp_path / f"sft/checkpoint-{steps}", training(steps))
            [error] = statuses(tracker, shorter, replace=True, naming="native")
            assert "goes further" in error
        assert tracker.runs() == [HeldRun("sft", curves_of(training(12)), FINALS, {})]

    def test_a_dry_run_foretells_and_writes_nothing(self, tracker: Tracker, tmp_path: Path) -> None:
        folder = tmp_path / "all"
        save_state(folder / "a", training(6))
        assert statuses(tracker, folder, dry_run=True) == ["created"]
        assert tracker.runs() == []
        send(tracker, folder)
        save_state(folder / "a", training(12))
        shutil.copytree(save_state(folder / "b", training(6, seed=1)), folder / "c")
        expected = ["extended", "created", "unchanged"]
        assert statuses(tracker, folder, dry_run=True, verify=True) == expected
        assert held_curves(tracker) == {"a": curves_of(training(6))}
        assert statuses(tracker, folder) == expected

    def test_verify_sees_a_changed_or_removed_point(self, tracker: Tracker, tmp_path: Path) -> None:
        for seed, name in enumerate(("changed", "intact", "removed")):
            save_state(tmp_path / "all" / name, training(12, seed))
        send(tracker, tmp_path / "all")
        tracker.tamper("changed", remove=False)
        tracker.tamper("removed", remove=True)
        results = send(tracker, tmp_path / "all", verify=True)
        assert [result.status for result in results[:2]] == ["failed", "unchanged"]
        assert results[2].status in ("failed", "replaced")  # the latter if it was known as damaged
        assert "train/loss differs from the source at step 4" in str(results[0].error)
        assert statuses(tracker, tmp_path / "all", replace=True, verify=True) == ["replaced"] * 3

    def test_users_text_stays_text(self, tracker: Tracker) -> None:
        name = "it's 100% `x` OR 1=1 -- [bold] $(é)"
        records = [{"step": 1, "a'b%": 1.0, "A'B%": 2.0, "../x": 3.0, "a//b": 4.0}]
        assert statuses(tracker, records, run_name=name, params={"x'": name}, verify=True) == [
            "created"
        ]
        [beside] = send(tracker, training(2), run_name=name)
        assert beside.name.startswith(f"{name}@")
        [held] = [run for run in tracker.runs() if run.name == name]
        assert sorted(held.curves.values()) == [[(1, value)] for value in (1.0, 2.0, 3.0, 4.0)]
        assert list(held.params.values()) == [name]

    def test_runs_of_one_name_are_told_apart_by_their_parents(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        dpo, kto, a, b = (
            save_state(tmp_path / parent / "out", training(6, seed))
            for seed, parent in enumerate(("dpo", "kto", "x/a", "x/b"))
        )
        send(tracker, [dpo, kto])
        send(tracker, a)
        send(tracker, b)
        assert sorted(held_curves(tracker)) == ["b/out", "dpo/out", "kto/out", "out"]
        again = send(tracker, [dpo, kto, a, b])
        assert [(result.status, result.notes) for result in again] == [("unchanged", [])] * 4

    def test_a_run_keeps_the_name_that_it_was_given(self, tracker: Tracker, tmp_path: Path) -> None:
        for seed in range(2):
            save_state(tmp_path / f"all/{seed}", training(6, seed))
        send(tracker, tmp_path / "all/0", run_name="baseline")
        assert statuses(tracker, tmp_path / "all", run_name="team") == ["unchanged", "created"]
        save_state(tmp_path / "all/0", training(12))
        assert statuses(tracker, tmp_path / "all") == ["extended", "unchanged"]
        assert statuses(tracker, tmp_path / "all", replace=True) == ["replaced"] * 2
        assert sorted(held_curves(tracker)) == ["baseline", "team/1"]

    def test_remove_takes_the_sources_exports_and_no_other(
        self, tracker: Tracker, tmp_path: Path
    ) -> None:
        sibling = training(6) + training(12, seed=1, after=6)
        out = save_state(tmp_path / "all/a", training(12))
        save_state(tmp_path / "all/b", sibling)
        send(tracker, tmp_path / "all")
        sources = [
            out,
            shutil.copytree(out, tmp_path / "copy"),
            save_state(tmp_path / "new", training(6, 2)),
        ]
        expected = ["removed", "unchanged", "unchanged"]
        assert statuses(tracker, sources, remove=True, dry_run=True) == expected
        assert len(tracker.runs()) == 2
        assert statuses(tracker, sources, remove=True) == expected
        assert statuses(tracker, sources, remove=True) == ["unchanged"] * 3
        assert held_curves(tracker) == {"b": curves_of(sibling)}
        assert statuses(tracker, tmp_path / "all") == ["created", "unchanged"]
