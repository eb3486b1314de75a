"""The command line: turns arguments into calls, and results into text or JSON. Start at `commands`.

front end   what joins a session to this terminal: the TUI, or the plain streams of `run`
show, tell  print a result on stdout, and a notice on stderr
offer       a question that is asked only on a terminal

A module is imported only when one of its commands runs. A command takes 20 to 300 ms, most of it in imports.

`ls`, `status`, `peek` and completions usually load no typing, pathlib, argparse or dataclasses, each of which
would add a tenth or more. So their modules define `TYPE_CHECKING` themselves, and import late what only the
unusual case needs. `tests/session/test_quick_commands.py` holds them to that.
"""
