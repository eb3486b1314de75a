"""A session's lifecycle: starting it, supervising it while it runs, and keeping it between runs.

record      what is known of a session between runs: session.json
journal     its append-only events; whoever holds the session's lock writes them
supervisor  the process that holds the lock while the session runs: sandbox, gateway, grants
front end   the process that has a command's streams: a terminal host, `run` or `exec`
handle      a session as any other process sees it, running or not
attachment  a front end's connection to one command: its streams, its size, its end
settled     a checkpoint was taken after the last run ended, so the store holds all of the work
"""
