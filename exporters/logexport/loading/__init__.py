"""Joins the stages: sources are found, read, normalized and put together as named runs."""
