"""A sidecar proxy that stops runaway AI agents. Every module in this package is private: see the README."""

__version__ = "0.2.0"
