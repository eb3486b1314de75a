"""Turns the install scripts that package managers skip into requests, and runs those that are allowed.

stand-in    a program that takes a package manager's place, runs it, and then deals with what it skipped
sdist       the archive of a Python package's source; building it counts as its install script
digest      the SHA-256 of a package's content; a yes is for that content only
allowance   the file by which the host tells the sandbox of one open grant

All of this runs with the agent's rights. It keeps a package from running unseen, and does not bind the agent.
Start at `main.main`.
"""
