"""A model of a user's disk, on which trainings start, grow, die, move and are copied."""

import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from logexport.testing import logs

SAVE_STEPS = 6
# How many steps a training has in common with all others that share anything.
SHARED_STEPS = {"nothing": 0, "a first record": 2, "a warm-up": 8, "its whole history": 999}


@dataclass
class Training:
    number: int
    folder: Path | None
    shared_steps: int
    planned: int
    logs_to: str  # "state", "events" or "lines"
    step: int = 0
    saved: int = 0
    launch: int = 0
    history: list = field(default_factory=list)  # as the Trainer holds it
    of_launch: list = field(default_factory=list)
    appended: list = field(default_factory=list)  # by all launches
    resumes: int = 0
    places: set = field(default_factory=set)  # wherever it or a copy has been

    @property
    def arguments(self):
        return {"number": self.number, "seed": self.number, "max_steps": self.planned}

    @property
    def is_finished(self):
        return self.step == self.planned

    @property
    def on_disk(self):
        """The records that its traces hold."""
        reach = self.saved if self.logs_to == "state" else self.step
        return [r for r in self.history if r["step"] <= reach and "total_flos" not in r]

    def seed_at(self, step):
        is_shared = step <= self.shared_steps and not self.resumes
        return 0 if is_shared else 1000 * self.number + self.resumes


class Cluster:
    def __init__(self, root, seed):
        self.root, self.draw = root, random.Random(seed)
        self.trainings, self.story = [], []
        self.now = logs.LAUNCH
        self._names = 0
        self._abandoned_places = set()

    def act(self, exported_finished):
        """One random event. `exported_finished` has the numbers of those exported as finished."""
        present = [training for training in self.trainings if training.folder]
        actions = ["grow"] * 4 + ["rotate", "preempt", "preempt", "move", "copy", "reuse"]
        action = self.draw.choice(["new", "new", *actions]) if present else "new"
        training = self.draw.choice(present) if present else None
        self.now += 1000
        self.story.append((action, training and training.number))
        if action == "new":
            self._start(self._free_folder())
        elif action == "reuse":
            self._reuse(training, training.number in exported_finished)
        else:
            getattr(self, f"_{action}")(training)

    def _free_folder(self):
        self._names += 1
        own_name = self.draw.choice(["out", "out", f"run{self._names}"])
        return self.root / f"{self.draw.choice('abz')}{self._names}" / own_name

    def _start(self, folder):
        # In one place, what agrees with an unfinished export is taken for its resume.
        sharing = ["nothing"] if folder in self._abandoned_places else list(SHARED_STEPS)
        training = Training(
            number=len(self.trainings) + 1,
            folder=folder,
            shared_steps=SHARED_STEPS[self.draw.choice(sharing)],
            planned=self.draw.choice([12, 18, 24]),
            logs_to=self.draw.choice(["state", "events", "lines"]),
            launch=self.now,
            places={folder},
        )
        self.trainings.append(training)
        self.story.append(repr(training))
        self._grow(training, least=SAVE_STEPS if training.logs_to == "state" else 4)

    def _grow(self, training, least=2):
        goal = min(training.planned, training.step + least + self.draw.choice([0, 2, 4, 8]))
        folder, header = training.folder, {"max_steps": training.planned, "save_steps": SAVE_STEPS}
        if training.is_finished:
            return
        for step in range(training.step + 2, goal + 1, 2):
            records = logs.training(step, training.seed_at(step), after=step - 2)
            for kept in (training.history, training.of_launch, training.appended):
                kept += records
            training.step = step
            if step % SAVE_STEPS == 0:
                training.saved = step
                checkpoint = logs.save_state(
                    folder / f"checkpoint-{step}", training.history, **header
                )
                self._date(logs.save_arguments(checkpoint, **training.arguments))
        if training.is_finished:
            for kept in (training.history, training.of_launch):
                kept += logs.summary(training.step, training.number)
            self._date(logs.save_state(folder, training.history, **header) / "trainer_state.json")
        if training.logs_to == "events":
            self._date(
                logs.save_events(folder, training.of_launch, training.launch, **training.arguments)
            )
        elif training.logs_to == "lines":
            self._date(logs.save_lines(folder, training.appended, training.planned))
            logs.save_arguments(folder, **training.arguments)
        self.story.append(f"to step {training.step}")

    def _rotate(self, training):
        for step in range(SAVE_STEPS, training.saved, SAVE_STEPS):
            shutil.rmtree(training.folder / f"checkpoint-{step}", ignore_errors=True)

    def _preempt(self, training):
        if training.is_finished or not training.saved:
            return
        training.history = [r for r in training.history if r["step"] <= training.saved]
        training.step, training.launch, training.of_launch = training.saved, self.now, []
        training.resumes += 1
        self._grow(training)

    def _move(self, training):
        (folder := self._free_folder()).parent.mkdir()
        training.folder = training.folder.rename(folder)
        training.places.add(folder)
        self.story.append(str(folder))

    def _copy(self, training):
        training.places.add(copy := shutil.copytree(training.folder, self._free_folder()))
        self.story.append(str(copy))

    def _reuse(self, training, is_exported_finished):
        """Another training in its folder, once it is moved away or deleted."""
        folder, how = training.folder, self.draw.choice(["moved", "emptied"])
        others = {other.folder for other in self.trainings if other is not training}
        how = "moved" if others & training.places else how  # see `_start`
        self.story.append(how)
        if how == "moved":
            self._move(training)
        else:
            shutil.rmtree(folder)
            training.folder = None
            self._abandoned_places |= set() if is_exported_finished else training.places
        self._start(folder)

    def _date(self, path):
        for file in path.iterdir() if path.is_dir() else [path]:
            os.utime(file, (self.now + 100, self.now + 100))
