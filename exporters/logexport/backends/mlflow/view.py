"""A view of an experiment that opens on the headline, as MLflow's own "Share" button stores one."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from logexport.model import short_digest


class SharedView(NamedTuple):
    key: str  # follows from the state, so that no view ever takes another's place
    state: str

    @staticmethod
    def of(metrics: Sequence[str]) -> SharedView:
        state = json.dumps(
            {
                "chartsSearchFilter": f"^({'|'.join(map(re.escape, metrics))})$",
                "selectedColumns": [f"metrics.`{name}`" for name in metrics],
            }
        )
        return SharedView(f"logexport-{short_digest(state, 8)}", state)

    @property
    def tag(self) -> str:
        """The experiment's tag that holds the state."""
        return f"mlflow.sharedViewState.{self.key}"

    @property
    def query(self) -> str:
        return f"&compareRunsMode=CHART&viewStateShareKey={self.key}"
