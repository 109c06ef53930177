"""The rules for "is this the same training?". The first that gives a verdict decides.

To add one, write a function with `@rule` at the place where it should be asked, and give it a row
in docs/same-training.md. `Pair` has the facts that a rule can ask for.
"""

from __future__ import annotations

from collections.abc import Callable

from logexport.matching import arguments
from logexport.matching.launches import COPYING_SECONDS, Launch
from logexport.matching.pair import Pair
from logexport.matching.points import NEVER
from logexport.matching.verdict import Verdict
from logexport.model import CARD, NO_STEP

Rule = Callable[[Pair], Verdict | None]
RULES: list[Rule] = []


def rule(function: Rule) -> Rule:
    RULES.append(function)
    return function


# Accounts that have no curve to be known by.


@rule
def side_file(pair: Pair) -> Verdict | None:
    """A file of settings or results can be of any run of its folder that it does not contradict."""
    file, run = pair.with_role("side file")
    if not file:
        return None
    if arguments.contradict(file.identity.arguments, arguments.most_reliable(run)):
        return Verdict("other", "the file has other arguments")
    if pair.runtimes_agree is False:
        return Verdict("other", "the file has another runtime")
    if pair.runtimes_agree:
        return Verdict("same", "the file has its runtime")
    return Verdict("same", "the file lies in its folder, and nothing contradicts it")


@rule
def card_without_a_table(pair: Pair) -> Verdict | None:
    """Such a card is of a training in its own folder, if their arguments allow."""
    card, _ = pair.with_kind(CARD)
    if not card or card.curves or pair.export or not pair.same_place:
        return None
    if pair.arguments_contradict:
        return Verdict("other", "the card states other arguments")
    return Verdict("same", "the card lies in its folder, and states no other arguments")


@rule
def evaluation_of_a_training(pair: Pair) -> Verdict | None:
    """An evaluation is no run of its own where the same process or folder also trained."""
    evaluation = pair.evaluation
    if not evaluation or pair.arguments_differ or not evaluation.fits_in_step:
        return None
    if evaluation.is_baseline and evaluation.same_process:
        return Verdict("same", "it is the evaluation that the same process ran before training")
    if evaluation.awaits_launch:
        return None
    if evaluation.same_process or pair.same_place:
        return Verdict("same", "it is an evaluation by the same process, or in the same folder")
    return None


@rule
def export_without_points(pair: Pair) -> Verdict | None:
    """An export that was cut short before its first point is known by its place or name alone."""
    export = pair.export
    if not export or export.curves or export.progress.last_step != NO_STEP:
        return None
    if pair.same_place or (pair.same_name and not pair.arguments_differ):
        return Verdict("same", "an export of its place or name was cut short before any point")
    return Verdict("other", "that export was cut short before any point, and is another's")


# What the way of storing them says of two accounts.


@rule
def launches_of_one_log(pair: Pair) -> Verdict | None:
    """Two starts from step 0 in one file are two trainings, however alike they are."""
    theirs = dict(pair.second.identity.launches)
    if any(theirs.get(file, number) != number for file, number in pair.first.identity.launches):
        return Verdict("other", "one log shows that each began at step 0")
    return None


@rule
def splice_of_format_2(pair: Pair) -> Verdict | None:
    """Release 0.2.0 joined launches on less evidence. Such a join is no evidence now."""
    export, launch = pair.export, pair.launch
    if not export or not (doubted := export.identity.doubted_resumes):
        return None
    is_changed = arguments.changed_at_resume(export.identity)
    source = pair.second if export is pair.first else pair.first
    if launch and launch.new is export and launch.step in doubted:
        is_spliced = is_changed or not launch.is_at_last_checkpoint
    else:
        is_spliced = is_changed and source.progress.begins_after in doubted
    return Verdict("other", "an earlier release spliced it with another") if is_spliced else None


# One of the two began after step 0, and the other may be what it went on from.


@rule
def launch_against_saved_points(pair: Pair) -> Verdict | None:
    """Nothing that a checkpoint saved is ever abandoned, nor anything of a finished training."""
    launch = pair.launch
    if not launch or launch.parting > launch.old.progress.safe_step:
        return None
    return launch.branch(f"{_began(launch)}, where the earlier has saved points")


@rule
def launch_while_still_logging(pair: Pair) -> Verdict | None:
    """A job that is still running is not resumed."""
    launch = pair.launch
    if not launch or not launch.began_before_the_end:
        return None
    return launch.branch("the later one began while the earlier was still logging")


@rule
def launch_of_a_known_branch(pair: Pair) -> Verdict | None:
    """The files of its parent tell more than an export, which may be old or another's."""
    launch = pair.launch
    if not launch or not launch.new.identity.is_branch or pair.points.has_proof:
        return None
    if launch.step <= launch.old.progress.begins_after:  # an earlier attempt of the branch itself
        return None
    return launch.branch("the files that were read with it show it to be a branch")


@rule
def launch_in_place_with_its_points(pair: Pair) -> Verdict | None:
    """In one place, a shared point outweighs changed arguments."""
    launch = pair.launch
    if not (launch and pair.same_place and pair.points.has_proof):
        return None
    return launch.continues("they lie in one place, and share points")


@rule
def launch_in_place_at_last_checkpoint(pair: Pair) -> Verdict | None:
    """With no shared point, it takes this much, since paths get reused."""
    launch = pair.launch
    if not launch or not launch.is_at_last_checkpoint or launch.was_written_before_the_end:
        return None
    if not (pair.same_place or (pair.export and pair.share_an_event_file)):
        return None
    if pair.launch_arguments_differ(but_for=arguments.LENGTH):
        return None
    return launch.continues("they lie in one place, with the same arguments and last checkpoint")


@rule
def launch_in_the_same_file(pair: Pair) -> Verdict | None:
    """A notebook seldom says when it saves, but a later cell that goes on is no reused path."""
    launch = pair.launch
    if not (launch and pair.share_a_file) or launch.old.progress.save_interval:
        return None
    old = launch.old.progress
    is_in_reach = old.begins_after <= launch.step < old.last_step + 2 * old.log_interval
    if not is_in_reach or pair.launch_arguments_differ(but_for=arguments.LENGTH):
        return None
    return launch.continues("one file shows both launches, with the same arguments")


@rule
def launch_elsewhere(pair: Pair) -> Verdict | None:
    """Equal arguments alone link nothing: two people run the same script."""
    launch = pair.launch
    if not launch or launch.old.is_finished or launch.new.identity.has_rival:
        return None
    if pair.launch_arguments_differ(but_for=arguments.FOLDER):
        return None
    if pair.points.has_strong_proof:
        return launch.continues("they begin alike, with the same arguments")
    if launch.names_its_folder and launch.is_at_last_checkpoint:
        return launch.continues("one names the other's last checkpoint, and has its arguments")
    return None


@rule
def any_other_launch(pair: Pair) -> Verdict | None:
    """A second run is better than a splice."""
    if not (launch := pair.launch):
        return None
    if launch.new.identity.has_rival:
        return launch.branch("several launches went on from one checkpoint at the same time")
    if changed := pair.launch_arguments_differ(but_for=arguments.FOLDER):
        return launch.branch(f"{_began(launch)}, and they differ in {arguments.named(changed)}")
    if launch.old.is_finished:
        return launch.branch(f"{_began(launch)}, and the earlier had finished")
    return launch.branch(f"{_began(launch)}, and nothing shows that it resumed the earlier")


def _began(launch: Launch) -> str:
    return f"the later one began at step {launch.step + 1}"


# Neither went on from the other, so they are one training only as two traces of it.


@rule
def other_points(pair: Pair) -> Verdict | None:
    if pair.points.conflict == NEVER:
        return None
    return Verdict("other", f"their values differ at step {pair.points.conflict}")


@rule
def settings_edited_since(pair: Pair) -> Verdict | None:
    """A model's settings can change between the start and the saving, or be edited afterwards."""
    if not pair.arguments_differ:
        return None
    if pair.runtimes_agree and not pair.arguments_contradict and (pair.same_place or pair.is_live):
        return Verdict("same", "they share their points and runtime; only settings were edited")
    return None


@rule
def same_points_in_another_kind(pair: Pair) -> Verdict | None:
    """Two kinds of trace spell arguments differently, and format 1 mixed others in with them."""
    if not (pair.arguments_differ and pair.same_place and pair.same_span):
        return None
    if pair.points.last_shared == NO_STEP or pair.runtimes_agree is False:
        return None
    if pair.other_kinds or pair.is_format_1:
        return Verdict("same", "they are two kinds of trace of the same points, in one place")
    return None


@rule
def other_arguments_elsewhere(pair: Pair) -> Verdict | None:
    if pair.same_place or not pair.arguments_differ:
        return None
    return Verdict("other", f"they lie in different places, and differ in {pair.differences}")


@rule
def too_little_in_common(pair: Pair) -> Verdict | None:
    """One shared value proves nothing outside one place. Many DPO runs begin at 0.6931."""
    points = pair.points
    if points.has_strong_proof:
        return None
    if points.has_proof:
        if any(
            (pair.same_place, pair.runtimes_agree, pair.are_namesakes, pair.share_an_event_file)
        ):
            return None
        return Verdict("other", "they share only one value", is_firm=False)
    # A schedule and a curve of zeros are all that some logs have.
    if points.last_shared != NO_STEP and pair.same_name and not pair.both_measured:
        return None
    return Verdict("other", "they share no measured point", is_firm=False)


@rule
def other_runtime_elsewhere(pair: Pair) -> Verdict | None:
    """Siblings with one seed can log the same values, but they never take equally long."""
    if pair.same_place or pair.runtimes_agree:
        return None
    if pair.runtimes_agree is False or pair.printed_other_times:
        return Verdict("other", "they log the same values, but took different times")
    return None


@rule
def launched_apart_with_other_arguments(pair: Pair) -> Verdict | None:
    """In one place, other arguments are as a rule a resume's. Event files can show otherwise."""
    if pair.arguments_differ and pair.were_launched_apart:
        return Verdict("other", f"each began at step 0, and they differ in {pair.differences}")
    return None


@rule
def finished_with_other_arguments(pair: Pair) -> Verdict | None:
    """A shorter training's curves can begin a longer one's. Only its own go on from it."""
    if not pair.arguments_differ or pair.points.shares_a_runtime:
        return None
    shorter, longer = sorted(pair.accounts, key=lambda account: account.progress.last_step)
    ends_sooner = shorter.is_finished and shorter.progress.last_step < longer.progress.last_step
    if pair.export:
        is_another = ends_sooner or (pair.export.is_finished and not pair.source_is_its_past)
    else:  # a resume writes its files after those of the training that it goes on from
        is_another = ends_sooner and shorter.last_active > longer.last_active + COPYING_SECONDS
    if is_another:
        return Verdict("other", f"one had finished, and they differ in {pair.differences}")
    return None


@rule
def same_points(pair: Pair) -> Verdict | None:
    """Runs of one sweep can begin alike, so shared points need one more sign."""
    signs = {
        "they lie in one place": pair.same_place,
        "they have the same arguments": pair.same_arguments,
        "they cover the same steps": pair.same_span,
        "they are different kinds of trace": pair.other_kinds,
    }
    for sign, holds in signs.items():
        if holds:
            return Verdict("same", f"their points agree, and {sign}")
    if pair.same_name:
        return Verdict("same", "their points agree, and they have one name", is_firm=False)
    return Verdict("other", "they begin alike, but nothing else links them")
