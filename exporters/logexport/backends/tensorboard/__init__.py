"""TensorBoard: event files in a log folder."""

from logexport.backends.tensorboard.declaration import backend

__all__ = ["backend"]
