"""For each rule, two accounts on which it decides, and on which the others decide otherwise."""

import re
from array import array

import pytest

from logexport.matching import arguments, matcher
from logexport.matching.rules import RULES
from logexport.model import NO_STEP, Identity, Progress, Series, Timing, Trace
from support.commands import ROOT

HOUR = 3600.0


def account(first, last, seed=0, at="a", given=None, began=None, finals=None, **fields):
    """A loss at every second step. Up to step 6, every seed gives the same."""
    steps = array("q", range(first, last + 1, 2))
    values = array("d", [step + 0.123 + (seed if step > 6 else 0) for step in steps])
    curves = {"loss": Series(steps, values)} if steps else {}
    progress = {"planned_steps": 30, "log_interval": 2}
    progress |= {"begins_after": first - 1, "resumes": (first - 1,)} if 2 < first <= last else {}
    progress |= {key: fields.pop(key) for key in Progress._fields if key in fields}
    files = fields.pop("files", ())
    identity = {"kinds": frozenset({"events"}), "places": frozenset(at)}
    identity |= {"arguments": arguments.of_params((given or {}).items())}
    timing = Timing()
    if began:
        dates = Series(steps, array("d", [began + step for step in steps]))
        timing = Timing({"loss": dates}, began, began + last)
    identity = Identity(**identity | fields)
    return Trace(curves, finals or {}, Progress(last, **progress), identity, timing, files=files)


def results(step, **fields):
    return account(step + 1, step, **fields)


CONSOLE, CARD = frozenset({"console"}), frozenset({"card"})
SEED_1, SEED_2, TIMED = {"seed": 1}, {"seed": 2}, {"train_runtime": 9.5}
ATTEMPT = account(2, 10, saved_step=6)
RESUME, WHOLE = account(8, 14, seed=1), account(2, 14, seed=1, resumes=(7,))
CASES = {
    "side_file": (account(2, 10), results(0, at="", role="side file"), "same"),
    "card_without_a_table": (account(2, 10), results(0, kinds=CARD, is_open_ended=True), "same"),
    "evaluation_of_a_training": (account(2, 10), results(10, finals={"eval_f1": 0.5}), "same"),
    "export_without_points": (account(2, 10), results(NO_STEP, role="export"), "same"),
    "launches_of_one_log": (
        *(account(2, 10, launches=frozenset({("job.log", n)})) for n in (1, 2)),
        "other",
    ),
    "splice_of_format_2": (
        account(2, 10),
        account(2, 14, seed=1, resumes=(7,), role="export", doubted_resumes=(7,)),
        "other",
    ),
    "launch_against_saved_points": (WHOLE, account(2, 10, saved_step=8), "branch"),
    "launch_while_still_logging": (
        account(8, 20, seed=1, began=HOUR),
        account(2, 10, saved_step=6, began=HOUR + 5),
        "branch",
    ),
    "launch_of_a_known_branch": (account(8, 14, seed=1, is_branch=True), ATTEMPT, "branch"),
    "launch_in_place_with_its_points": (
        account(2, 14, seed=1, resumes=(7,), given=SEED_2),
        account(2, 10, given=SEED_1),
        "continues",
    ),
    "launch_in_place_at_last_checkpoint": (RESUME, ATTEMPT, "continues"),
    "launch_in_the_same_file": (
        account(8, 14, seed=1, files=("a.ipynb",)),
        account(2, 10, files=("a.ipynb",)),
        "continues",
    ),
    "launch_elsewhere": (WHOLE, account(2, 10, at="b"), "continues"),
    "any_other_launch": (RESUME, account(2, 10), "branch"),
    "other_points": (account(2, 10), account(2, 10, seed=1), "other"),
    "settings_edited_since": (
        account(2, 30, given={"base": "x"}, finals=TIMED),
        account(2, 30, given={"base": "y"}, finals=TIMED, role="export"),
        "same",
    ),
    "same_points_in_another_kind": (
        account(2, 30, given=SEED_1, kinds=CONSOLE),
        account(2, 30, given=SEED_2, role="export"),
        "same",
    ),
    "other_arguments_elsewhere": (
        account(2, 10, given=SEED_1),
        account(2, 10, at="b", given=SEED_2),
        "other",
    ),
    "too_little_in_common": (account(2, 2, at="b", kinds=CONSOLE), account(2, 30), "other"),
    "other_runtime_elsewhere": (
        account(2, 30, finals=TIMED),
        account(2, 30, at="b", finals={"train_runtime": 9.7}),
        "other",
    ),
    "launched_apart_with_other_arguments": (
        account(2, 4, given=SEED_1, launches=frozenset({("one", 0)})),
        account(2, 10, given=SEED_2, launches=frozenset({("other", 0)})),
        "other",
    ),
    "finished_with_other_arguments": (
        account(2, 20, given={"max_steps": 30}),
        account(2, 10, given={"max_steps": 10}, ended=True, role="export"),
        "other",
    ),
    "same_points": (account(2, 10), account(2, 20), "same"),
}
NAMES = [rule.__name__ for rule in RULES]


def test_the_docs_list_the_same_rules_in_the_same_order():
    page = (ROOT / "docs/same-training.md").read_text("utf-8")
    table = page.partition("## The rules")[2]
    assert re.findall(r"^\| `(\w+)` \|", table, re.M) == NAMES == list(CASES)


@pytest.mark.parametrize("name", NAMES)
def test_a_rule_decides_in_either_order_and_is_needed(name, monkeypatch):
    one, other, kind = CASES[name]
    verdicts = matcher.judge(one, other), matcher.judge(other, one)
    assert [(verdict.rule, verdict.kind) for verdict in verdicts] == [(name, kind)] * 2
    assert verdicts[0].resume == verdicts[1].flipped().resume
    without = [rule for rule in RULES if rule.__name__ != name]
    monkeypatch.setattr(matcher, "RULES", [*without, lambda _: matcher.Verdict("other", "")])
    assert matcher.judge(one, other).kind != kind


BATCH = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2}


@pytest.mark.parametrize(
    ("place", "changed", "kind"),
    [
        ("a", {}, "continues"),
        ("a", {"max_steps": 60, "run_name": "b", "logging_steps": 1, "save_steps": 9}, "continues"),
        ("a", {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}, "continues"),
        ("a", {"per_device_train_batch_size": 4}, "branch"),
        ("a", {"seed": 2}, "branch"),
        ("a", {"output_dir": "b"}, "branch"),
        ("b", {}, "branch"),
        ("named", {"output_dir": "b"}, "continues"),
        ("named", {"max_steps": 60}, "branch"),
        ("rival", {}, "branch"),
    ],
)
def test_what_a_launch_at_the_last_checkpoint_may_change(place, changed, kind):
    def with_arguments(trace, given):
        numbers = arguments.of_file("args.json", given)
        return trace._replace(identity=trace.identity._replace(arguments=numbers))

    given = {"max_steps": 30, "seed": 1, "output_dir": "a", "run_name": "a", "save_steps": 6}
    given |= {"logging_steps": 2, **BATCH}
    named = {"resumed_in": frozenset("a")} if len(place) > 1 else {}
    launch = account(8, 14, 1, "a" if place == "a" else "b", has_rival=place == "rival", **named)
    pair = with_arguments(launch, given | changed), with_arguments(ATTEMPT, given)
    assert matcher.judge(*pair).kind == kind


@pytest.mark.parametrize(("runtime", "kind"), [(240.61, "same"), (240.9, "other")])
def test_two_nodes_runtimes_may_differ_by_a_thousandth(runtime, kind):
    logs = (
        account(2, 30, at=place, kinds=CONSOLE, finals={"train_runtime": own})
        for place, own in zip("ab", (240.5, runtime), strict=True)
    )
    assert matcher.judge(*logs).kind == kind
