"""The terminal host: the process that keeps a session's terminal alive while people come and go.

It is the session's front end, so if it dies the session stops and is kept. It parses what the agent prints,
so it is started afresh without the person's environment, and has no message that approves anything.

viewer   one connection to the host: a TUI, `peek` or `send`
leading  the shown viewer that last typed, appeared or was resized. The agent has its size and colours
behind   a viewer that reads too slowly, or is hidden in a flood. It gets no output, and later the screen
"""
