"""A fair-share queue and Prometheus exporter for a shared GPU box."""

__version__ = "0.1.0"
