"""A tracker that is only a folder, with a JSON file for each run."""

import json
import uuid
from array import array
from pathlib import Path

import click

from logexport.plugin import Backend, Mark, Series, Stored, Update, write_whole


class JsonExporter:
    concurrency = 1

    def __init__(self, folder: str = "json_runs") -> None:
        self.folder = Path(folder)
        self.lock_path = str(self.folder / ".lock")

    def find(self, key: str) -> list[Stored]:
        return [self._stored(path) for path in self.folder.glob(f"{key}-*.json")]

    def has_name(self, name: str) -> bool:
        return any(self._stored(path).name == name for path in self.folder.glob("*.json"))

    def write(self, update: Update) -> Stored:
        run_id = update.earlier.id if update.earlier else f"{update.mark.key}-{uuid.uuid4().hex}"
        path = self.folder / f"{run_id}.json"
        run = json.loads(path.read_bytes()) if update.earlier else {"points": {}, "facts": {}}
        for curves in update.curves_and_finals():
            for name, values in curves.columns.items():
                points = zip(curves.steps, values, curves.times, strict=True)
                run["points"].setdefault(name, []).extend(points)
        stored = update.applied(run_id, str(path))
        run["facts"] |= update.facts
        run |= {"name": stored.name, "mark": stored.mark.encode(), "finals": stored.finals}
        run |= {"params": stored.params, "tags": stored.tags}
        write_whole(str(path), [json.dumps(run).encode()])
        return stored

    def read(self, stored: Stored) -> dict[str, Series]:
        points = json.loads(Path(stored.location).read_bytes())["points"]
        return {
            name: Series(array("q", [p[0] for p in rows]), array("d", [p[1] for p in rows]))
            for name, rows in points.items()
        }

    def remove(self, stored: Stored) -> None:
        Path(stored.location).unlink()

    def close(self) -> None:
        """Nothing is kept open."""

    def _stored(self, path: Path) -> Stored:
        run = json.loads(path.read_bytes())
        mark, held = Mark.decode(run["mark"]), (run["params"], run["tags"], run["finals"])
        return Stored(path.stem, run["name"], str(path), mark, True, *held)


backend = Backend(
    help="Write runs as JSON files.\n\n\b\nExamples:\n  logexport jsondir out --folder runs",
    connect=JsonExporter,
    options=[click.Option(["--folder"], default="json_runs", help="Where the files go.")],
)
