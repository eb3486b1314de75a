"""Every session at once: the watcher that each TUI runs, and the screen that lists what it finds.

A *summary* is what is known of one session at one moment. The watcher makes them in a thread of its own, and
they never change afterwards, so the event loop reads them without a lock.
"""
