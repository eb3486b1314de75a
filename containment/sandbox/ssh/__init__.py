"""The docker backend for an engine on another machine, reached by the person's own `ssh`.

destination   the user, host, port and socket that an ssh:// address names
channel       one connection to the engine's API: an `ssh` that runs `docker system dial-stdio` there
master        the `ssh` whose login all of a process's channels share
"""
