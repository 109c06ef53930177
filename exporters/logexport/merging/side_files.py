"""Gives an output folder's settings and results to the runs that they are of."""

from __future__ import annotations

from collections.abc import Mapping

from logexport.formats.settings import read_settings
from logexport.matching import arguments
from logexport.matching.alignment import aligned
from logexport.matching.matcher import judge
from logexport.merging.results import is_older, results_account, with_results
from logexport.model import NO_STEP, Identity, Progress, Settings, Trace, short_digest
from logexport.normalize.rounding import alike
from logexport.sources import layout
from logexport.sources.files import File
from logexport.sources.places import Group


def among(files: Mapping[str, File]) -> dict[str, File]:
    return {name: files[name] for name in layout.SIDE_FILES if name in files}


def with_files(trace: Trace, files: Mapping[str, File]) -> Trace:
    """The trace with the settings of its own folder, as far as it has none yet."""
    notes: list[str] = []
    read = read_settings(among(files), notes)
    return _filled(trace, read).noting(*notes)


def with_root_files(runs: list[Trace], group: Group, takes_results: bool = True) -> list[Trace]:
    """A reused folder's root has files of several trainings. Each goes to the run that it fits."""
    root = _Root(runs, group)
    if not root.at_home:
        return runs
    root.give_settings()
    if takes_results:
        root.give_final_model()
        root.give_results()
        root.give_name()
    return root.runs


def with_bare_card(runs: list[Trace], card: Trace) -> list[Trace]:
    """A card with no table has no point to be known by. It is of its folder's only fitting run."""
    source = card.origins[0].source
    verdicts = {at: judge(run, card) for at, run in enumerate(runs)}
    fitting = [at for at, verdict in verdicts.items() if verdict.joins]
    if len(fitting) == 1:
        [at] = fitting
        reasons = (*runs[at].reasons, f"{source} joined, since {verdicts[at].reason}")
        run = runs[at]._replace(files=(*runs[at].files, source), reasons=reasons)
        return [*runs[:at], _with_card(run, aligned(card, run)), *runs[at + 1 :]]
    if not card.finals:
        return runs
    note = f"the results in {source} were left out: it is unknown whose they are; "
    note += "keep the card only beside its own run"
    return [runs[0].noting(note), *runs[1:]]


class _Root:
    """The files in an output folder itself, and the runs that may have written them."""

    def __init__(self, runs: list[Trace], group: Group) -> None:
        self.runs, self._files = list(runs), group.root_files or {}
        self.at_home = _at_home(runs, group)
        self._in_root = [at for at in self.at_home if _has_log_in_root(runs[at])]
        # A named checkpoint or event file need not be of the training that wrote the root's files.
        self._is_only_run = len(self.at_home) == 1 and bool(group.is_whole or self._in_root)
        self._is_whole = group.is_whole
        self._settings: dict[str, Settings] = {}
        self._results: Settings | None = None
        self._with_model: list[int] = []  # the runs that the saved model can be of
        self._owners: dict[str, list[int]] = {}

    def give_settings(self) -> None:
        notes: list[str] = []
        self._settings = read_settings(among(self._files), notes)
        self._results = self._settings.pop(layout.RESULTS, None)
        self.runs[self.at_home[0]] = self.runs[self.at_home[0]].noting(*notes)
        self._with_model = list(self._fitting(layout.ARGUMENTS))
        self._owners = {name: self._owners_of(name) for name in self._settings}
        owned: dict[int, dict[str, Settings]] = {}
        for name, owners in self._owners.items():
            for at in owners:
                owned.setdefault(at, {})[name] = self._settings[name]
        for at, settings in owned.items():
            self.runs[at] = _with_root_settings(self.runs[at], settings)

    def give_final_model(self) -> None:
        if self._is_only_run and self._is_whole:
            for at in self._with_model:
                self.runs[at] = _with_final_model(self.runs[at], self._files)

    def give_results(self) -> None:
        if not (results := self._results):
            return
        account = results_account(results)
        verdicts = {at: judge(self.runs[at], account) for at in self.at_home}
        timed_alike = [at for at, verdict in verdicts.items() if verdict.evidence.same_timings]
        for at in timed_alike or self._likeliest():
            file = self._files[layout.RESULTS]
            self.runs[at] = with_results(self.runs[at], results, file, self._is_only_run)

    def give_name(self) -> None:
        """The folder's plain name goes to the training whose model is in the root."""
        owners = self._owners.get(layout.ARGUMENTS, [])
        if owners and self.at_home[0] not in owners:
            self.runs.insert(self.at_home[0], self.runs.pop(owners[0]))

    def _likeliest(self) -> list[int]:
        return self.at_home if self._is_only_run else self._in_root[:1]

    def _owners_of(self, name: str) -> list[int]:
        """A model's files go with its arguments. Without a full set, only a likely run has them."""
        fitting, likeliest = self._fitting(name), self._likeliest()
        if name in layout.LAUNCH_FILES:  # the last launch wrote those, and the root's last lines
            likeliest = [*likeliest, *self._in_root[-1:]]
        else:
            of_model = self._fitting(layout.ARGUMENTS)
            fitting = {at: of_model[at] for at in fitting if at in of_model}
        return [at for at, is_confirmed in fitting.items() if is_confirmed or at in likeliest]

    def _fitting(self, name: str) -> dict[int, bool]:
        """The runs that a file can be of, and whether each has the same full arguments."""
        given = arguments.of_file(name, self._settings.get(name, {}))
        identity = Identity(arguments=given, has_full_arguments=bool(given), role="side file")
        account = Trace({}, {}, Progress(0), identity)
        verdicts = {at: judge(self.runs[at], account) for at in self.at_home}
        return {at: v.evidence.same_arguments for at, v in verdicts.items() if v.joins}


def _at_home(runs: list[Trace], group: Group) -> list[int]:
    place = short_digest(group.place or "")
    at_home = [at for at, run in enumerate(runs) if place in run.identity.places]
    # A notebook or a console log there can show any number of other trainings.
    return [at for at in at_home if not runs[at].is_printed] or at_home


def _has_log_in_root(run: Trace) -> bool:
    return any(origin.is_in_root for origin in run.origins)


def _with_card(run: Trace, card: Trace) -> Trace:
    last = {key: series.values[-1] for key, series in run.curves.items()} | run.finals
    news = {k: v for k, v in card.finals.items() if not (k in last and alike(v, last[k]))}
    run = run._replace(finals=news | run.finals, titled=run.titled | (card.titled & news.keys()))
    return _filled(run, card.settings)


def _with_root_settings(run: Trace, root: dict[str, Settings]) -> Trace:
    if arguments.has_outdated_settings(run):
        run = run._replace(settings={n: s for n, s in run.settings.items() if n not in root})
    reason = f"{', '.join(root)} in its folder gave it settings, since they fit its arguments"
    return _filled(run, root)._replace(reasons=(*run.reasons, reason))


def _filled(trace: Trace, more: Mapping[str, Settings]) -> Trace:
    filled = {name: {**given, **trace.settings.get(name, {})} for name, given in more.items()}
    return arguments.with_arguments(trace._replace(settings={**trace.settings, **filled}))


def _with_final_model(run: Trace, files: Mapping[str, File]) -> Trace:
    """Training may have ended although only its best checkpoint was kept."""
    is_only_checkpoint = run.progress.saved_step != NO_STEP and len(run.identity.kinds) == 1
    if run.progress.training != "unfinished" or not is_only_checkpoint or _has_log_in_root(run):
        return run
    if all(is_older(file, run) for file in _saved_model(files)):
        return run
    return run._replace(progress=run.progress._replace(has_final_model=True)).noting(
        f"the folder has a final model, but only the log up to step {run.progress.last_step} "
        "survives, so it is unknown whether training finished; add its console log or event "
        "files, if you have them"
    )


def _saved_model(files: Mapping[str, File]) -> list[File]:
    saved = [files[name] for name in layout.WEIGHTS.intersection(files)]
    if not saved and layout.MODEL in files and layout.ARGUMENTS in files:
        return [files[layout.ARGUMENTS]]  # as `save_model` leaves them, with the weights removed
    return saved
