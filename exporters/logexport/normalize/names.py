"""Logged keys to canonical names."""

from logexport.model import INTERIM, prefixed


def canonical(key: str) -> str:
    return key if key.startswith(("train/", "eval/", "test/", INTERIM)) else prefixed(key)
