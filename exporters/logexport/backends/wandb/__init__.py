"""Weights & Biases: run files, uploaded by wandb's own sync or kept for later."""

from logexport.backends.wandb.declaration import backend

__all__ = ["backend"]
