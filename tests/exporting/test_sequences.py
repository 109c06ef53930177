"""Whatever happens to trainings and their exports, the three promises hold after every action.

Keep: what the destination held is still there, unless a resume abandoned it. True: a run holds one
training's numbers, under its arguments. Once: a training is one run, and whole.

LOGEXPORT_SEQUENCES sets how many random sequences are tried on TensorBoard. Each other destination
gets a tenth of that where it is set, and otherwise a few.
"""

import os
import random
import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import pytest

from logexport.errors import ExportError
from logexport.exporting.destination import Destination
from logexport.matching import rules
from logexport.matching.matcher import Matcher
from logexport.matching.verdict import Resume, Verdict
from support.cluster import ACTIONS, NAMES, Cluster

SEQUENCES = int(os.environ.get("LOGEXPORT_SEQUENCES", "120"))
ELSEWHERE = SEQUENCES // 10 if "LOGEXPORT_SEQUENCES" in os.environ else 2
FIRST_SEED = int(os.environ.get("LOGEXPORT_FIRST_SEED", "0"))
SHARDS = 4
DEEDS = {"plain": 6, "labels": 1, "watch": 2, "fault": 3, "replace": 1, "remove": 1}
DEEDS |= {"delete": 1, "rename": 1, "attach": 1}
# Why a run may fail: for what someone attached, and as a source that has less than its export.
FAIR_FAILURES = ("someone added", "goes further")


class Held(NamedTuple):
    name: str
    points: frozenset
    finals: frozenset
    labels: frozenset  # those that the user gave
    script: int | None


def read(tracker):
    """With the tracker's own reader."""
    runs = tracker.runs()
    names = Counter(run.name for run in runs)
    held = []
    for run in runs:
        points = {(n, *point) for n in NAMES.values() for point in run.curves.get(n, ())}
        tags = tracker.labels(run.name) if names[run.name] == 1 else {}
        finals = {*run.finals.values(), *(v for _, v in run.curves.get("interim/train_loss", ()))}
        finals |= {
            value for name, curve in run.curves.items() if "interim" in name for _, value in curve
        }
        finals |= {
            float(v) for k in tags if k.startswith("former.final") for v in tags[k].split("|")
        }
        labels = {key for key in (*run.params, *tags) if key.startswith("mine")}
        script = run.params.get("number")
        held.append(
            Held(run.name, *map(frozenset, (points, finals, labels)), script and int(script))
        )
    return held


@contextmanager
def told(story):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join(map(str, story)))
        raise


class Life:
    """A cluster, and a user who exports it now and then."""

    def __init__(self, tracker, root, seed, resources, **model):
        self.tracker, self.root, self.cluster = tracker, root, Cluster(root, seed, **model)
        self.draw, self.story = self.cluster.draw, self.cluster.story
        self.story.append(f"seed {seed}")
        self.held, self.attached = [], set()
        self._resources, self._watch = resources, None
        self._was_interrupted = False
        tracker.purges = True  # in the middle of a rewrite, one folder has both runs

    def let_time_pass(self, most=4):
        for _ in range(self.draw.randint(1, most)):
            self.cluster.act(set().union(*(run.points for run in self.held)))

    def export(self, source=None, **options):
        return self._told(self.tracker.export(source or self.root, **options))

    def plain(self, **options):
        results = self.export(verify=True, **options)
        self.check_keep(keeps_labels=not options.get("replace"))
        if self.went_well(results):
            self.check_true_and_once()
            assert {run.status for run in self.export()} == {"unchanged"}
            self.check_keep()

    def labels(self):
        self.plain(tags=f"mine{len(self.story)}=1", params={f"mine.{len(self.story)}": 1})

    def replace(self):
        self.plain(replace=True)

    def watch(self):
        self._watch = self._watch or self._resources.enter_context(self.tracker.watch(self.root))
        results = self._told(self._watch.poll().runs)
        self.check_keep()
        self.went_well(results, saw_all=False)
        return results

    def fault(self):
        """A write or a removal fails or is killed, as a rule in the middle of a rewrite."""
        how = self.draw.choice(["before the write", "in the write", "before the removal"])
        error = self.draw.choice([ExportError("the link broke"), KeyboardInterrupt()])
        write = Destination.write

        def failing_write(destination, update):
            if not update.replaces or how == "before the removal":
                return write(destination, update)
            if how == "in the write":
                stored = write(destination, update)
                if not update.earlier:
                    self.tracker.cut_short(stored.id, self.draw.choice([0, 4, 8]))
            raise error

        def failing_remove(*_):
            raise error

        self.story.append((how, error))
        self._was_interrupted = True
        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Destination, "write", failing_write)
            patch.setattr(Destination, "remove", failing_remove)
            self.export()
        self.check_keep()

    def remove(self):
        """Only exports of the trainings that have lain in that folder may go."""
        if self.cluster.present:
            folder = self.draw.choice(self.cluster.present).folder
            source = self.draw.choice([folder, *sorted(folder.rglob("*tfevents*"))])
            self.story.append(str(source))
            self.export(source, remove=True)
            families = {t.family for t in self.cluster.trainings if folder in t.places}
            families |= {t.family for t in self.cluster.trainings if self._moved_along(t, folder)}
            after = read(self.tracker)
            for run in set(self.held) - set(after):
                assert families & {t.family for t in self.owners(run)}, f"{run.name} was removed"
            self._forget(after)

    def delete(self):
        if name := self._any_name():
            self.tracker.delete(name)
            self._forget(read(self.tracker))

    def rename(self):
        if (name := self._any_name()) and hasattr(self.tracker, "rename"):
            self.tracker.rename(name, f"renamed{len(self.story)}")
            self.held = read(self.tracker)

    def attach(self):
        if name := self._any_name():
            self.tracker.attach(name, text := f"note{len(self.story)}")
            self.attached = self.tracker.attached()
            assert text in self.attached

    def went_well(self, results, saw_all=True):
        errors = [run.error for run in results if run.error]
        assert [e for e in errors if not any(cause in e for cause in FAIR_FAILURES)] == []
        for training in self.cluster.present if saw_all and not errors else ():
            training.seen_saved |= training.safe_on_disk
        return not errors

    def check_keep(self, keeps_labels=True):
        before, self.held = self.held, read(self.tracker)
        may_go = set().union(*(t.superseded - t.seen_saved for t in self.cluster.trainings))
        for old in before:
            assert any(
                old.points - may_go <= new.points
                and old.finals <= new.finals | {value for *_, value in new.points}
                and (old.labels <= new.labels or not keeps_labels or self._is_twice(new))
                for new in self.held
            ), f"'{old.name}' has lost something"
        attached, self.attached = self.attached, self.tracker.attached()
        assert attached <= self.attached or not keeps_labels

    def check_true_and_once(self):
        owners = Counter()
        for run in self.held:
            assert self.owners(run), f"'{run.name}' is not one training under its own arguments"
            owners[self.owners(run)[0]] += 1
        # It takes the source to complete a rewrite.
        doubled = [
            t for t, runs in owners.items() if runs > 1 and (t.folder or not self._was_interrupted)
        ]
        assert [training.id for training in doubled if not training.may_double] == []
        for training in self.cluster.present:
            wanted = training.on_disk - (training.superseded - training.safe_on_disk)
            holders = [run for run in self.held if wanted <= run.points]
            assert holders, f"training {training.id} is not there whole"
            if training.is_finished:
                assert any(training.id in run.finals for run in holders)

    def owners(self, run):
        """The trainings whose numbers and arguments the run has. A parent comes first."""
        points = {point for point in run.points if point[1]}
        return [
            training
            for training in self.cluster.trainings
            if run.script in (None, training.script)
            and any(points <= history for history in training.histories)
            and run.points - points <= self._baselines_of(training)
        ]

    def _baselines_of(self, training):
        family = (t for t in self.cluster.trainings if t.family == training.family)
        return {point for t in family for point in set().union(*t.histories) if not point[1]}

    def _moved_along(self, training, folder):
        """Whether its files lay beside those of a training that has moved to this folder."""
        others = (other for other in self.cluster.trainings if folder in other.places)
        return any(other.places & training.places for other in others)

    def _is_twice(self, run):
        """In the middle of a rewrite two runs have one name, and their tags are not read."""
        return sum(other.name == run.name for other in self.held) > 1

    def _any_name(self):
        names = [run.name for run in self.held if not self._is_twice(run)]
        name = self.draw.choice(names) if names else None
        self.story.append(name)
        return name

    def _forget(self, held):
        """What the user took away is gone, with all that its mark knew."""
        gone = set().union(*(run.points for run in set(self.held) - set(held)))
        for training in self.cluster.trainings:
            training.seen_saved -= gone
        self.held, self.attached = held, self.tracker.attached()

    def _told(self, results):
        self.story.append([(run.name, run.status, run.error or run.notes) for run in results])
        return results


def live_through(tracker, root, seed, deeds):
    with ExitStack() as resources:
        life = Life(tracker, root, seed, resources)
        with told(life.story):
            for deed in [*life.draw.choices(list(DEEDS), DEEDS.values(), k=deeds), "plain"]:
                life.let_time_pass()
                life.story.append(deed.upper())
                getattr(life, deed)()


def seeds_of(shard, count, tracker, root):
    """Each begins with an empty disk and an empty destination."""
    for seed in range(FIRST_SEED + shard, FIRST_SEED + count, SHARDS):
        yield seed
        tracker.clear()
        shutil.rmtree(root)
        root.mkdir()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_many_sequences(tensorboard, tmp_path, shard):
    for seed in seeds_of(shard, SEQUENCES, tensorboard, tmp_path):
        live_through(tensorboard, tmp_path, seed, deeds=7)


def test_a_stranger_on_the_path_of_an_exported_branch_is_not_its_past(tensorboard, tmp_path):
    live_through(tensorboard, tmp_path, seed=1318, deeds=7)


@pytest.mark.many_exports
@pytest.mark.parametrize("shard", range(min(SHARDS, ELSEWHERE)))
@pytest.mark.parametrize(
    "name", ["mlflow_sqlite", "mlflow_server", "wandb_online", "wandb_offline"]
)
def test_sequences_in_the_other_destinations(request, name, tmp_path, shard):
    tracker = request.getfixturevalue(name)
    for seed in seeds_of(shard, ELSEWHERE, tracker, tmp_path):
        live_through(tracker, tmp_path, seed, deeds=5)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_watch_rewrites_a_run_only_for_a_resume_or_an_earlier_trace(tensorboard, tmp_path, shard):
    for seed in seeds_of(shard, SEQUENCES // 3, tensorboard, tmp_path):
        with ExitStack() as resources:
            life, rewrites = Life(tensorboard, tmp_path, seed, resources), Counter()
            with told(life.story):
                for _ in range(15):
                    life.let_time_pass(most=1)
                    names = [run.name for run in life.watch() if run.status == "replaced"]
                    rewrites.update(life.owners(r)[0] for r in life.held if r.name in names)
                    assert [t.id for t, count in rewrites.items() if count > t.rewrites] == []
                life.plain()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_matcher_that_answers_at_random_loses_nothing_saved(
    tensorboard, tmp_path, monkeypatch, shard
):
    draw = random.Random()

    def at_random(pair):
        resume = Resume(draw.randrange(24), draw.random() < 0.7)
        verdicts = [Verdict("same", ""), Verdict("continues", "", resume), Verdict("other", "")]
        return draw.choice(verdicts) if pair.export else None

    def all_exports(matcher, trace):
        handles = sorted(matcher._index.accounts, key=lambda own: matcher[own].timing.modified or 0)
        return (
            handles if handles and matcher[handles[0]].identity.is_export else found(matcher, trace)
        )

    found = Matcher.candidates
    monkeypatch.setattr("logexport.matching.matcher.RULES", [at_random, *rules.RULES])
    monkeypatch.setattr(Matcher, "candidates", all_exports)
    monkeypatch.setattr(Destination, "find", lambda own, key: own.find_all(False)[0])
    # A copy may not show what its original has saved, and then no export can know it.
    actions = ACTIONS | {"copy": 0, "rollback": 0, "fold": 0}
    for seed in seeds_of(shard, SEQUENCES // 3, tensorboard, tmp_path):
        draw.seed(seed)
        life = Life(tensorboard, tmp_path, seed, None, actions=actions, sharing=["nothing"])
        safe, finals, before = set(), set(), set()
        with told(life.story):
            for _ in range(7):
                life.let_time_pass()
                errors = [run.error for run in life.export() if run.error]
                assert [error for error in errors if "exporter failed" in error] == []
                held = read(tensorboard)
                points = set().union(*(run.points for run in held))
                values = set().union(*(run.finals for run in held))
                assert (safe - points, finals - values) == (set(), set())
                on_disk = set().union(*(t.safe_on_disk for t in life.cluster.present))
                safe, finals, before = safe | (points - before) & on_disk, values, points
