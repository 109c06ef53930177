"""A model of a user's disk, on which trainings start, grow, die, branch, move and are copied."""

import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from logexport.testing import logs

SAVE_STEPS = 6
# How many steps a training has in common with all others that share anything.
SHARED_STEPS = {"nothing": 0, "a first record": 2, "a warm-up": 8, "its whole history": 999}
NAMES = {"loss": "train/loss", "eval_loss": "eval/loss"}
ACTIONS = {
    "new": 2,
    "grow": 6,
    "rotate": 1,
    "preempt": 3,
    "move": 1,
    "copy": 1,
    "reuse": 1,
    "branch": 2,
    "rollback": 1,
    "stranger": 1,
    "forget": 1,
    "fold": 1,
}


def records_at(step, seed):
    """Values that every tracker holds exactly, and that no other seed gives."""
    draw, stamp = random.Random(f"{seed}/{step}"), {"epoch": step / 8, "step": step}
    keys = ["loss", "eval_loss"] if step % SAVE_STEPS == 0 else ["loss"]
    return [
        {key: 1 + draw.randrange(2**22) / 2**20, **stamp} for key in keys if step or key != "loss"
    ]


def points_of(records):
    return {(NAMES[key], r["step"], r[key]) for r in records for key in NAMES if key in r}


@dataclass(eq=False)
class Training:
    id: int
    script: int  # stands for its arguments
    folder: Path | None
    planned: int
    logs_to: str  # "state", "events" or "lines"
    shared_steps: int = 0
    step: int = 0
    saved: int = 0
    launch: int = 0
    launches: int = 1
    history: list = field(default_factory=list, repr=False)  # as the Trainer holds it
    of_launch: list = field(default_factory=list, repr=False)
    dates: list = field(default_factory=list, repr=False)  # of those
    appended: list = field(default_factory=list, repr=False)  # by all launches
    baseline: list = field(default_factory=list, repr=False)
    former: list = field(default_factory=list, repr=False)  # its history at each launch's end
    checkpoints: dict = field(default_factory=dict, repr=False)  # the points of those on disk
    superseded: set = field(default_factory=set, repr=False)  # by a launch from before them
    seen_saved: set = field(default_factory=set, repr=False)  # by an export
    places: set = field(default_factory=set, repr=False)  # wherever it or a copy has been
    resumed_from: str | None = None
    family: int = 0  # the id of the training that it went on from, or its own
    may_double: bool = False  # nothing links what is left of it to its export
    rewrites: int = 0  # that a watch may make

    @property
    def arguments(self):
        given = {"number": self.script, "seed": self.script, "max_steps": self.planned}
        given |= {"save_steps": SAVE_STEPS, "logging_steps": 2}
        return given | {"resume_from_checkpoint": self.resumed_from}

    @property
    def is_finished(self):
        return self.step == self.planned

    @property
    def histories(self):
        return [points_of(self.baseline + history) for history in (*self.former, self.history)]

    @property
    def safe_on_disk(self):
        """The points that a checkpoint there has saved, or all of a finished training."""
        return self.on_disk if self.is_finished else set().union(*self.checkpoints.values())

    @property
    def on_disk(self):
        logged = [] if self.logs_to == "state" else self.baseline + self.of_launch
        return points_of(logged).union(*self.checkpoints.values())


class Cluster:
    def __init__(self, root, seed, actions=ACTIONS, sharing=tuple(SHARED_STEPS)):
        self.root, self.draw = root, random.Random(seed)
        self.trainings, self.story = [], []
        self.now = logs.LAUNCH
        self._actions, self._sharing = actions, sharing
        self._names = 0
        self._used_places = set()

    @property
    def present(self):
        return [training for training in self.trainings if training.folder]

    def act(self, exported):
        """One random event. `exported` has the points that the destination holds."""
        [action] = self.draw.choices(list(self._actions), self._actions.values())
        training = self.draw.choice(self.present) if self.present else None
        self.now += 1000
        self._exported = exported
        self.story.append((action, training and training.id))
        if action == "new" or not training:
            self._start(self._free_folder())
        else:
            getattr(self, f"_{action}")(training)

    def _free_folder(self):
        self._names += 1
        own_name = self.draw.choice(["out", "out", f"run{self._names}"])
        return self.root / f"{self.draw.choice('abz')}{self._names}" / own_name

    def _add(self, folder, **fields):
        number = len(self.trainings) + 1
        given = {"script": number, "planned": self.draw.choice([12, 18, 24]), "family": number}
        given |= {"logs_to": self.draw.choice(["state", "events", "events", "lines"])}
        training = Training(
            number, folder=folder, launch=self.now, places={folder}, **given | fields
        )
        self.trainings.append(training)
        self.story.append(repr(training))
        return training

    def _start(self, folder, **fields):
        # In one place, what agrees with an unfinished export is taken for its resume.
        sharing = "nothing" if folder in self._used_places else self.draw.choice(self._sharing)
        training = self._add(folder, shared_steps=SHARED_STEPS[sharing], **fields)
        if training.logs_to == "events" and self.draw.random() < 0.3:
            training.baseline = records_at(0, f"baseline {training.id}")
            path = logs.save_events(folder, training.baseline, self.now - 999, has_arguments=False)
            self._date(path)  # by the same process as the launch
        self._grow(training, least=SAVE_STEPS if training.logs_to == "state" else 4)

    def _grow(self, training, least=2):
        if training.is_finished:
            return
        goal = min(training.planned, training.step + least + self.draw.choice([0, 2, 4, 8]))
        for step in range(training.step + 2, goal + 1, 2):
            is_shared = step <= training.shared_steps and training.launches == 1
            self._log(
                training, records_at(step, 0 if is_shared else (training.id, training.launches))
            )
            if step % SAVE_STEPS == 0:
                training.saved, training.checkpoints[step] = step, points_of(training.history)
                self._save(training, training.folder / f"checkpoint-{step}")
        if training.is_finished:
            [summary] = logs.summary(training.step, training.id)
            self._log(training, [summary | {"train_runtime": 48.0 + training.id}])
            self._save(training, training.folder)
        self._write_log(training)
        self.story.append(f"to step {training.step}")

    def _log(self, training, records):
        training.step = records[0]["step"]
        for kept in (training.history, training.of_launch):
            kept += records
        training.appended += [record for record in records if "total_flos" not in record]
        training.dates += [self.now + training.step] * len(records)

    def _save(self, training, folder):
        logs.save_state(folder, training.history, max_steps=training.planned, save_steps=SAVE_STEPS)
        self._date(folder / "trainer_state.json")
        self._date(logs.save_arguments(folder, **training.arguments) / "args.json")

    def _write_log(self, training):
        folder, given = training.folder, training.arguments
        if training.logs_to == "events":
            records, began = training.of_launch, training.launch
            self._date(logs.save_events(folder, records, began, dates=training.dates, **given))
        elif training.logs_to == "lines":
            self._date(logs.save_lines(folder, training.appended, training.planned))
            self._date(logs.save_arguments(folder, **given) / "args.json")

    def _rotate(self, training):
        for step in [step for step in training.checkpoints if step < training.saved]:
            shutil.rmtree(training.folder / f"checkpoint-{step}")
            del training.checkpoints[step]

    def _preempt(self, training):
        if training.is_finished or training.saved not in training.checkpoints:
            return
        training.former.append(training.history)
        self._supersede(training, training.saved)
        training.history = [r for r in training.history if r["step"] <= training.saved]
        training.step, training.launch = training.saved, self.now
        training.of_launch, training.dates, training.resumed_from = [], [], None
        training.launches += 1
        training.rewrites += 1
        self._grow(training)

    def _supersede(self, training, step):
        """A launch from this step may pass for the resume of any training of the family."""
        for other in self.trainings:
            if (other.family, other.script) == (training.family, training.script):
                other.superseded |= {p for p in points_of(other.history) if p[1] > step}

    def _fork(self, parent, folder, step, **fields):
        history = [record for record in parent.history if record["step"] <= step]
        history = [record for record in history if "total_flos" not in record]
        given = {"family": parent.family, "step": step, "saved": step, "rewrites": 2}
        return self._add(folder, history=history, baseline=[], **given | fields)

    def _branch(self, parent):
        """A launch elsewhere, from any checkpoint. The parent may go on as well."""
        if not (steps := [step for step in parent.checkpoints if step < parent.planned]):
            return
        step = self.draw.choice(steps)
        fields = {
            "resumed_from": str(parent.folder / f"checkpoint-{step}"),
            "planned": parent.planned,
        }
        if parent.logs_to == "events" and not self._has_twin(parent) and self.draw.random() < 0.5:
            fields |= {"script": parent.script, "logs_to": "events"}
            self._supersede(parent, step)
        branch = self._fork(parent, self._free_folder(), step, **fields)
        branch.former = [parent.baseline + branch.history]
        self._grow(branch, least=SAVE_STEPS if branch.logs_to == "state" else 4)

    def _rollback(self, parent):
        """A launch in the same folder, from a checkpoint before the last."""
        if not (steps := [step for step in parent.checkpoints if step < parent.saved]):
            return
        step, folder = self.draw.choice(steps), parent.folder
        self._supersede(parent, step)
        # Its resume's checkpoint is overwritten now, so that resume could be an earlier fold's.
        parent.may_double |= parent.launches > 1 and self._has_twin(parent)
        if self.draw.random() < 0.5:
            for later in (own for own in parent.checkpoints if own > step):
                shutil.rmtree(folder / f"checkpoint-{later}")
        same = {"script": parent.script, "planned": parent.planned, "logs_to": parent.logs_to}
        branch = self._fork(parent, folder, step, appended=list(parent.appended), **same)
        parent.folder = None
        self._used_places |= parent.places
        self._grow(branch, least=4)

    def _fold(self, training):
        """The same script trains again in the folder, on other data."""
        if training.is_finished and training.logs_to == "events":
            folder, training.folder = training.folder, None
            self._used_places |= training.places
            same = {"script": training.script, "planned": training.planned, "logs_to": "events"}
            self._start(folder, **same)

    def _stranger(self, training):
        """All that is left at the path is the event file of another training's resume."""
        if self._has_successor(training):
            return
        folder, was_used = training.folder, training.folder in self._used_places
        self._empty(training)
        # With equal arguments and at a checkpoint, nothing could tell it from a resume.
        has_its_script = not was_used and self.draw.random() < 0.5
        same = {"script": training.script, "planned": training.planned} if has_its_script else {}
        step = SAVE_STEPS + 2 * has_its_script
        history = [r for at in range(2, step + 1, 2) for r in records_at(at, self.now)]
        stranger = self._add(
            folder, logs_to="events", step=step, history=history, rewrites=1, **same
        )
        self._grow(stranger)

    def _forget(self, training):
        """Only the last launch's event file is kept."""
        if training.logs_to != "events" or training.launches == 1 or training.is_finished:
            return
        if self._has_twin(training):
            return
        shutil.rmtree(training.folder)
        training.checkpoints = {}
        training.former, training.baseline = [*training.former, training.baseline], []
        training.may_double |= not points_of(training.of_launch[:2]) <= self._exported
        self._write_log(training)

    def _has_twin(self, training):
        """Whether a stranger ran its script on its path. Only points can tell the two apart."""
        return any(
            other.script == training.script and other.family != training.family
            for other in self.trainings
        )

    def _has_successor(self, training):
        """Whether another training lies where it was. Only its own files keep the two apart."""
        return any(t.folder in training.places for t in self.present if t is not training)

    def _move(self, training):
        (folder := self._free_folder()).parent.mkdir()
        if training.folder in self._used_places:
            self._used_places.add(folder)
        training.folder = training.folder.rename(folder)
        training.places.add(folder)
        self.story.append(str(folder))

    def _copy(self, training):
        training.places.add(copy := shutil.copytree(training.folder, self._free_folder()))
        self.story.append(str(copy))

    def _reuse(self, training):
        """Another training in its folder, once it is moved away or deleted."""
        folder, how = training.folder, self.draw.choice(["moved", "emptied"])
        how = "moved" if self._has_successor(training) else how
        self.story.append(how)
        if how == "moved":
            self._move(training)
        else:
            self._empty(training)
        self._start(folder)

    def _empty(self, training):
        shutil.rmtree(training.folder)
        training.folder = None
        self._used_places |= training.places

    def _date(self, path):
        os.utime(path, (self.now + 100, self.now + 100))
