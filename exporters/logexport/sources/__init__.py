"""Finds and reads files: logs, output folders and hyper-parameters."""
