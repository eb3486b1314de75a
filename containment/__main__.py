"""Runs the command line as `python -m containment`."""

from containment.cli.main import main

main()
