"""Python runs this first in every `containment` that `lock_down` has set up. Their children inherit it."""

import ctypes
import os
import struct

SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

program = bytes.fromhex(os.environ["TEST_FILTER"])
steps, libc = ctypes.create_string_buffer(program), ctypes.CDLL(None)
header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
if libc.prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(SET_SECCOMP, FILTER, header, 0, 0):
    os._exit(99)

if version := os.environ.get("TEST_LANDLOCK_VERSION"):
    from containment.inside import landlock

    newest = min(landlock.version(), int(version))
    landlock.version = lambda: newest
