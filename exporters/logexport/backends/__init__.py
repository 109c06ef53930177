"""The exporter protocol, and the built-in exporters."""
