"""The entry point of the stand-ins, and of the two commands that the host runs for a request.

PORT MODE FOLDER FILE npm|pnpm|yarn|bun|pip|uv|uvx [ARGUMENTS…]    FILE is the stand-in itself
PORT MODE FOLDER FILE containment describe TARGET [DIGESTS…]      print what a yes would run
PORT MODE FOLDER FILE containment run TARGET [SINCE]              run it, as far as it is allowed

MODE is "ask" if requests are possible, "could" if a setting would make them so, and otherwise "never".
FOLDER is where the skipped scripts are remembered.
A command that installs nothing, such as `npm test`, loads only this module and `real_manager`.
"""

import contextlib
import os
import signal

from .real_manager import StandIn, become, real_program, subcommand

_INSTALLING = (
    "install i in ins inst insta instal isnt isnta isntal isntall add ci clean-install ic install-clean "
    "install-test it cit install-ci-test update up upgrade udpate dedupe ddp rebuild rb focus a unplug "
    "audit link ln uninstall remove rm un"
)
_NOT_INSTALLING = "run run-script exec x dlx test t start create init view info help config"
_NODE_SWITCH = "npm_config_ignore_scripts"


def _installs(manager: str, words: list[str]) -> bool:
    """Whether a command of a Node package manager may install packages and skip their scripts."""
    says_itself = any(word.startswith(("--ignore-scripts", "--no-ignore-scripts")) for word in words)
    if says_itself or os.environ.get(_NODE_SWITCH) != "true":
        return False
    if found := subcommand(words, f"{_INSTALLING} {_NOT_INSTALLING}"):
        return found in _INSTALLING.split()
    return manager == "yarn" and all(word.startswith("-") for word in words[:1])


def _run(arguments: list[str]) -> int:
    port, mode, folder, file, name, *words = arguments
    stand_in = StandIn(int(port), mode == "ask", mode == "could", folder)
    if name == "containment":
        from .for_host import serve_host  # late: see above

        return serve_host(stand_in, words)
    if name == "pip":
        from .pip import run_pip  # late: see above

        return run_pip(stand_in, words)
    program = real_program(name, file, words)
    if name in ("uv", "uvx"):
        from .uv import run_uv  # late: see above

        return run_uv(stand_in, name, program, words)
    if not _installs(name, words):
        become([program, *words])
    from .node_install import install  # late: see above

    return install(stand_in, program, words)


def main(arguments: list[str]) -> int:
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        number = int(signal.SIGINT)
    except SystemExit as ending:
        if not isinstance(ending.code, int) or ending.code >= 0:
            raise
        number = -ending.code
    # A shell goes on with its loop after Ctrl-C unless the command died of the signal.
    with contextlib.suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    return 128 + number
