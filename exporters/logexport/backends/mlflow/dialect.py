"""MLflow's rules for names and values."""

import re
import sys

from logexport.backends.dialect import Dialect
from logexport.backends.mlflow.store import clamped


def _legal_name(name: str) -> str:
    """MLflow wants a normalized relative path. A colon is legal except on Windows."""
    illegal = r"[^/\w.\- ]" if sys.platform == "win32" else r"[^/\w.\- :]"
    name = re.sub(illegal, "_", name)
    name = "/".join(
        part if part.strip(".") else "_" * max(1, len(part)) for part in name.split("/")
    )
    return (f"_{name[1:]}" if name.startswith("..") else name)[:250].rstrip("/.") or "_"


DIALECT = Dialect(
    legal_name=_legal_name,
    reserved=frozenset({"mlflow.runName", "mlflow.source.name"}),
    native_name=str,
    native_final_name=str,
    stored_values=clamped,
)
