"""Runs an image's `setup` command, then execs the session's. Arguments: COUNT SETUP-WORDS… COMMAND…"""

import os
import signal
import subprocess
import sys


def main(arguments: list[str]) -> int:
    end = 1 + int(arguments[0])
    setup, command = arguments[1:end], arguments[end:]
    try:
        status = subprocess.run(setup, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
        failure = f"it ended with status {status}" if status else None
    except OSError as error:
        failure = error.strerror
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if failure:
        print(f"containment: the setup command, {setup[0]}, failed: {failure}.", file=sys.stderr)
        print("Check the `setup` setting, and that the image has what it needs.", file=sys.stderr)
        return 125
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"containment: {command[0]} cannot be run in this image: {error.strerror}.", file=sys.stderr)
        return 127
