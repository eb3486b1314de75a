"""The command line: turns arguments into calls, and results into text or JSON. Start at `commands`.

front end   what joins a session to this terminal: the TUI, or the plain streams of `run`
show, tell  print a result on stdout, and a notice on stderr
offer       a question that is asked only on a terminal

A module is imported only when one of its commands runs, so imports stand at the top. An import inside a
function is one that most uses of that module never need. Each spares them this much of 100 to 300 ms:
Textual 150 ms, the Docker client 100, `config_add` 75, recovery and pruning 60, the review 40, a session's
store or the listing 25, `workspace.reports` 18. The completion script, which each new shell prints in 35 ms,
is spared 45 ms of candidates and 4 of rich.
"""
