"""A scripted supervisor, for what a real one cannot do on cue: a list that shifts between two keys, hostile
text in every field, 100,000 events. The front end, its host and both terminals are real."""

import contextlib
import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

import pexpect

from containment.events import Event
from containment.inside.channel import Channel
from containment.session import messages
from containment.session.control import socket_address
from containment.session.handle import Session
from containment.session.journal import Journal
from containment.session.record import Folder, Record
from containment.session.shown_notices import StartReport
from containment.session.terminal_host import client
from containment.session.terminal_host.process import HostProcess
from tests.support.terminal import Terminal

PROBE = Path(__file__).with_name("probe.py")


class Stage:
    def __init__(self, person, name="staged"):
        self.person, self.name, self.folder = person, name, Folder(name)
        place = str(person.repository)
        record = Record(name, place, place, ["sh"], {}, time.time(), 0, "sh", "bwrap", "standard")
        record.had_tui = True
        record.save(self.folder)
        self.journal = Journal(self.folder.journal)
        self.journal.on_growth = self._wake
        self.status = {"state": "running"}
        self.requests, self.grants, self.changes, self.notices = [], [], [], []
        self.calls = []  # all that would have changed something
        self.terminal = self.agent = None
        self.viewers = False, False  # attached, and in view
        self._watchers = []
        self._heard, self._words = person.root / f"{name}.heard", person.root / f"{name}.words"
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_address(self.folder.control) as address:
            self._listener.bind(address)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def open(self, *command, under_shell=False, **options):
        program = (sys.executable, "-m", "tests.tui.front_end", self.name)
        if under_shell:
            program = ("sh", "-c", '"$@"; echo "status $?"; exec sleep 60', "sh", *program)
        self.terminal = Terminal(self.person, *command, program=program, **options)
        return self.terminal

    def open_probe(self, **options):
        """The agent is one that writes what `say` gives it, and keeps what it is sent in `heard`."""
        os.mkfifo(self._words)
        terminal = self.open(sys.executable, "-IS", PROBE, self._words, self._heard, **options)
        terminal.wait_for("ready", "bwrap")
        return terminal

    def start_probe(self):
        """The same agent, with a terminal host and no front end."""
        os.mkfifo(self._words)
        command = [sys.executable, "-IS", str(PROBE), str(self._words), str(self._heard)]
        attachment = Session(self.name).exec(command, (80, 24))
        attachment.wait_until_started()
        HostProcess().take_over_unseen(attachment, (80, 24), awaits_view=False)
        self.say(f"this is {self.name}\r\n")

    def say(self, words):
        self._words.write_bytes(words if isinstance(words, bytes) else words.encode())

    def peek(self):
        return client.peek(Session(self.name))

    @property
    def heard(self):
        return self._heard.read_bytes()

    def take_heard(self):
        """All that the agent was sent since the last call, up to a mark that is typed now."""
        self.terminal.type("¶")
        time.sleep(0.002)  # mostly enough, and quicker than a round of waiting
        self.terminal.wait_until(lambda: self.heard.endswith("¶".encode()), "the agent to get the keyboard")
        heard = self.heard.removesuffix("¶".encode())
        self._heard.write_bytes(b"")
        return heard

    def ask(self, id, target, **fields):
        request = {
            "id": id,
            "session": self.name,
            "kind": "net",
            "target": target,
            "detail": "",
            "reason": "",
        }
        request |= {"process": None, "seconds": None, "waited": 3, "count": 1, "warnings": []}
        self.requests.append(request | fields)
        self.journal.emit(Event.REQUEST, id=id)

    def withdraw(self, id):
        self.requests[:] = [request for request in self.requests if request["id"] != id]
        self.journal.emit(Event.DECISION, request=id)

    def open_door(self, id, target, **fields):
        grant = {"id": id, "session": self.name, "kind": "net", "target": target, "remaining": 290}
        self.grants.append(grant | {"once": False, "request": None, "usage": ""} | fields)
        self.journal.emit(Event.GRANT, id=id)

    def change(self, *files):
        self.changes[:] = [dict(zip(("path", "status", "added", "removed"), it, strict=True)) for it in files]
        self.journal.emit(Event.CHECKPOINT)

    def next_call(self):
        self.terminal.wait_until(lambda: self.calls, "a call")
        return self.calls.pop(0)

    def close(self):
        if self.terminal:
            self.terminal.close()
        if self.agent:
            self.agent.close(force=True)
        self._listener.shutdown(socket.SHUT_RDWR)
        for channel in self._watchers:
            channel.close()

    def _wake(self):
        for channel in self._watchers:
            with contextlib.suppress(OSError):
                channel.stream.send(b".", socket.MSG_DONTWAIT)

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                channel = Channel(self._listener.accept()[0], messages.to_supervisor())
                threading.Thread(target=self._serve, args=(channel,), daemon=True).start()

    def _serve(self, channel):
        if not (call := channel.receive()):
            return channel.close()
        method, params = call.method, json.loads(channel.schema.encode(call))["params"]
        if method == "watch":
            self._watchers.append(channel)
            return self._wake()
        with contextlib.suppress(OSError), contextlib.closing(channel):
            if method == "exec":
                return self._attach(channel, **params)
            return channel.send(messages.CallResult(self._answer(method, params)))

    def _answer(self, method, params):
        if method in ("status", "requests", "grants", "changes"):
            return getattr(self, method)
        if method == messages.ClaimAlert.method:
            return None
        if method == "preview":
            return params | {"detail": "ports 80 and 443", "warnings": []}
        self.calls.append((method, {name: value for name, value in params.items() if name != "by"}))
        if method in ("approve", "deny"):
            self.withdraw(params["request"])
        return f"/inside/{params.get('name')}"

    def _attach(self, channel, command, size):
        words, environment = [str(word) for word in command], self.person.environment
        if self.agent:
            self.agent.close(force=True)
        agent = self.agent = pexpect.spawn(words[0], words[1:], env=environment, dimensions=size[::-1])
        agent.ptyproc.delayafterclose = 0
        peer = channel.stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
        self.front_end = int.from_bytes(peer, sys.byteorder)
        channel.send(messages.CommandStarted(self.name, 1, StartReport(self.notices)), [agent.child_fd])

        def report_ending():
            with contextlib.suppress(OSError):
                ended = os.waitid(os.P_PID, agent.pid, os.WEXITED | os.WNOWAIT)
                channel.send(messages.CommandEnded(ended.si_status, "exited"))

        threading.Thread(target=report_ending, daemon=True).start()
        while message := channel.receive():
            if isinstance(message, messages.ResizeCommand):
                agent.setwinsize(message.rows, message.columns)
            elif isinstance(message, messages.ViewersReport):
                self.viewers = message.attached, message.in_view
            elif isinstance(message, messages.SignalCommand | messages.StopCommand):
                os.kill(agent.pid, getattr(message, "number", 9))
