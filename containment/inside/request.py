"""`containment request`, run inside the sandbox: ask the person for a grant, and wait for the answer."""

import argparse
import contextlib
import os
import shlex
import socket
import sys
import time

from .channel import Channel
from .messages import Message, Schema


class AskForGrant(Message, method="ask"):
    kind: str
    target: str
    time: str | None = None
    reason: str | None = None


class RequestWaiting(Message, method="waiting"):
    id: str


class RequestGranted(Message, method="granted"):
    what: str
    usage: str


class RequestRefused(Message, method="refused"):
    cause: str
    fix: str


class HostCommandOutput(Message, method="output"):
    status: int
    stdout: bytes
    stderr: bytes
    was_cut: bool  # the grant ended first


TO_LISTENER = Schema(1, AskForGrant)
FROM_LISTENER = Schema(1, RequestWaiting, RequestGranted, RequestRefused, HostCommandOutput)

_KINDS = """kinds:
  net HOST[:PORT]    a host, or *.domain
  open-net           every public host
  host-port PORT     a port of the host's loopback, on the same port here
  publish PORT       show a server in here on the host's loopback
  path PATH[:rw]     a host file or folder, under /grants; prints where
  credential NAME    a named credential, such as github
  command ARGV…      run exactly this on the host, once; prints its output and exits with its status
  package NAME       a system package, as apt or dnf names it; its files appear here, read-only
  service NAME       a service of the project's Compose file, under its name and on localhost
  install-script NAME@VERSION
                     where install scripts are off, run that package's; exits with its status

It waits for the answer: exit 0 if granted, 1 if not. If you give up, the request stays; ask again later."""


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="containment request",
        epilog=_KINDS,
        formatter_class=argparse.RawTextHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("kind", metavar="KIND")
    parser.add_argument("target", metavar="TARGET", nargs="*")
    parser.add_argument("--for", dest="time", metavar="TIME", help="how long you need it, as 5m")
    parser.add_argument("--reason", metavar="TEXT", help="why; the person reads it")
    if words[:1] != ["request"]:
        parser.exit(1, f"Inside the sandbox, containment can only ask.\n\n{parser.format_help()}")
    ours, target = split_options(
        words[1:], ("--for", "--reason"), () if "command" in words[:-2] else ("-h", "--help")
    )
    arguments = parser.parse_args([*ours, *target[:1]])
    rest = target[1:]
    arguments.target = shlex.join(rest) if arguments.kind == "command" else " ".join(rest)
    if arguments.kind == "path" and rest and not arguments.target.startswith("~"):
        arguments.target = os.path.join(os.getcwd(), arguments.target)
    return arguments


def split_options(
    words: list[str], valued: tuple[str, ...], switches: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """Our own options, and the other words. After `command --`, every word is the command's."""
    ours: list[str] = []
    others: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--" and (not others or others[-1] == "command"):
            others += remaining
        elif word in valued:
            ours.append(f"{word}={next(remaining, '')}")
        elif word.partition("=")[0] in valued or word in switches:
            ours.append(word)
        else:
            others.append(word)
    return ours, others


def _report(answer: Message | None) -> int:
    if isinstance(answer, RequestGranted):
        print(f"containment: granted: {answer.what}", file=sys.stderr)
        print(answer.usage)
        return 0
    if isinstance(answer, HostCommandOutput):
        sys.stdout.buffer.write(answer.stdout)
        sys.stderr.buffer.write(answer.stderr)
        if answer.was_cut:
            print("containment: the grant ended, and the command with it.", file=sys.stderr)
        return answer.status
    if not isinstance(answer, RequestRefused):
        answer = RequestRefused("The request was too long, or too many are waiting.", "Try again.")
    print(f"containment: not granted. {answer.cause} {answer.fix}", file=sys.stderr)
    return 1


def main(arguments: list[str]) -> int:
    port, *words = arguments
    asked, since = _parse(words), time.time()
    try:
        channel = Channel(socket.create_connection(("127.0.0.1", int(port))), FROM_LISTENER)
        channel.send(AskForGrant(asked.kind, asked.target, asked.time, asked.reason))
        while isinstance(answer := channel.receive(), RequestWaiting):
            print(f"containment: request {answer.id} is waiting for the person…", file=sys.stderr)
    except OSError:
        answer = None
    except KeyboardInterrupt:
        return 1
    if (status := _report(answer)) == 0 and asked.kind.lower() == "install-script":
        from .install_scripts.protocol import PROGRAM  # late: every start imports this module

        sys.stdout.flush()
        with contextlib.suppress(FileNotFoundError):  # install scripts are on
            os.execvp(PROGRAM, [PROGRAM, "run", asked.target.strip(), str(since)])
    return status
