"""MLflow: a tracking server, or a database."""

from logexport.backends.mlflow.declaration import backend

__all__ = ["backend"]
