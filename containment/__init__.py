"""Run a coding agent in a disposable sandbox, and review its work before it lands."""

__version__ = "0.2.0"
