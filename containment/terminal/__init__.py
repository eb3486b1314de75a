"""A terminal within a terminal. Nothing here knows of Textual or of sessions.

    outer terminal ── tokenizer ──► keys, as they came ── stream ──► program
    outer terminal ◄── painter ◄── rows of runs ◄── emulator ◄── stream ── program

The *outer* terminal is the person's. The program's bytes never reach it: they end in the emulator, and all
that is drawn or passed on is written anew from typed values. Keys go the other way untouched, which works
because the outer terminal is kept in the keyboard modes that the program has asked the emulator for.
"""
