"""A terminal emulator that runs inside the person's terminal. Nothing here knows of Textual or sessions.

    outer terminal ── tokenizer ──► keys, unchanged ── stream ──► program
    outer terminal ◄── painter ◄── rows of runs ◄── emulator ◄── stream ── program

The *outer* terminal is the person's, and its *traits* are what it reports of itself. A *run* is a stretch of
cells in one style. The program's bytes never reach the outer terminal: they end in the emulator, and all that
is drawn or forwarded is written anew from typed values. Keys go the other way unchanged, which works because
the outer terminal is kept in the keyboard modes that the program has asked the emulator for.
"""
