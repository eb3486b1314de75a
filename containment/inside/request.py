"""`containment request`: ask the person to open a door, and wait for the answer."""

import argparse
import base64
import os
import shlex
import socket
import sys

from .channel import Channel, Message

_KINDS = """kinds:
  net HOST[:PORT]    a host, or *.domain
  open-net           every public host
  host-port PORT     a port of the host's loopback, on the same port here
  publish PORT       show a server in here on the host's loopback
  path PATH[:rw]     a host file or folder, under /grants; prints where
  credential NAME    a named credential, such as github
  command ARGV…      run exactly this on the host, once; prints its output and exits with its status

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


def _report(answer: Message) -> int:
    if "error" in answer:
        print(
            f"containment: not granted. {answer['error']['cause']} {answer['error']['fix']}", file=sys.stderr
        )
        return 1
    if "granted" in answer:
        print(f"containment: granted: {answer['granted']}", file=sys.stderr)
        print(answer["usage"])
        return 0
    sys.stdout.buffer.write(base64.b64decode(answer["stdout"]))
    sys.stderr.buffer.write(base64.b64decode(answer["stderr"]))
    if answer["cut"]:
        print("containment: the grant ended, and the command with it.", file=sys.stderr)
    return int(answer["status"])


def main(arguments: list[str]) -> int:
    port, *words = arguments
    asked = _parse(words)
    try:
        channel = Channel(socket.create_connection(("127.0.0.1", int(port))))
        channel.send({"kind": asked.kind, "target": asked.target, "for": asked.time, "reason": asked.reason})
        while (answer := channel.receive()) and "waiting" in answer:
            print(f"containment: request {answer['waiting']} is waiting for the person…", file=sys.stderr)
    except OSError:
        answer = None
    except KeyboardInterrupt:
        return 1
    lost = {"cause": "The request was too long, or too many are waiting.", "fix": "Try again."}
    return _report(answer or {"error": lost})
