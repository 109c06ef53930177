"""What the readers of all trackers have in common."""

import logexport
from logexport.testing import HeldRun


class BaseTracker:
    def export(self, source, **options):
        return logexport.export(source, self.name, **self.options, **options).runs

    def watch(self, source, **options):
        return logexport.watch(source, self.name, **self.options, **options)

    def status(self, name):
        """The tracker's own word for it, if it has one."""

    def cut_short(self, run_id, last_step):
        """Leaves a new run as a write that died after this step would. Files are written whole."""

    def latest(self, name):
        if hasattr(self, "summary"):
            return self.summary(name)
        return {key: points[-1][1] for key, points in self.points(name).items()}

    def arguments(self, *sources):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in self.options.items()]
        return [self.name, *map(str, sources), *flags]


def held_run(name, points, params, finals=None):
    """`points` has (step, value, time) for each metric, with the latest last."""
    curves = {key: [point[:2] for point in series] for key, series in points.items()}
    curves = {key: series for key, series in curves.items() if not key.startswith("best/")}
    last = {key: curves.pop(key)[-1][1] for key in list(curves) if key.startswith("final/")}
    return HeldRun(name, curves, finals or last, {key: str(value) for key, value in params.items()})
