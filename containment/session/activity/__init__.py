"""What a running session is doing, and how the person hears of it.

activity  `working`, `needs-you` or `idle`
sign      a pattern in a profile, for what an agent shows in its window title or on its screen
in view   shown by a TUI whose window has the focus
alert     news of a session that is not in view: it needs the person, has finished a turn, or has ended
"""
