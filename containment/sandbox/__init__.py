"""Runs a plan in isolation. `base.py` has the interfaces, and each backend has a package.

backend   one way to isolate; it probes what it can enforce here, and starts plans
sandbox   one running plan; closing it ends every process inside
process   a command inside, on a terminal or on pipes
helper    one of containment's own programs, confined to a few folders, with no network
"""
