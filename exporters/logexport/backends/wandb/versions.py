"""What to say when wandb has changed a name that it does not promise to keep."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from logexport.errors import DestinationError

OLDEST, NEWEST = "0.28.1", "0.32.0"  # those tested; the first is the floor in pyproject.toml
_ISOLATED = f'uv tool install ".[wandb]" --with wandb=={NEWEST}'


@contextmanager
def private_names() -> Iterator[None]:
    """Turns the failure of one of wandb's private names into advice."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        from importlib.metadata import version

        raise DestinationError(
            f"wandb {version('wandb')} lacks a private name that an online export needs ({error}). "
            f"logexport is tested with wandb {OLDEST} to {NEWEST}. Export with --offline DIR, or "
            f"install it apart from your wandb, from its clone: {_ISOLATED}"
        ) from error
