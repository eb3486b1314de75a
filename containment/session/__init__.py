"""A session's life, and all that is alive while it runs.

record      what is known of a session between runs: session.json
journal     its append-only events; whoever holds the session's lock writes them
supervisor  the process that holds the lock while the session runs: sandbox, gateway, grants
handle      a session as any other process sees it, running or not
attachment  a command inside, as a front end sees it: its streams, its size, its end
desk        where requests wait, and grants live until their deadlines
"""
