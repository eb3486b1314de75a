"""An agent for tests. It prints what comes down a pipe, and appends all that it is sent to a file."""

import os
import select
import sys
import tty

if __name__ == "__main__":
    words = os.open(sys.argv[1], os.O_RDWR)
    heard = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    tty.setraw(0)
    os.write(1, b"ready\r\n")
    while True:
        for source in select.select([0, words], [], [])[0]:
            os.write(heard if source == 0 else 1, os.read(source, 65536) or sys.exit())
