"""Compose files of small web servers that tell who they are, and a person who has an engine to run them."""

import json
import shlex

from tests.support.engines import engine_for
from tests.support.services import give_python

# Answers every request with its name and the headers that it got. /die ends it.
_SERVER = """
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path == "/die":
            os._exit(3)
        body = f"I am {sys.argv[1]}. {self.headers}".encode()
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%b" % (len(body), body))
    do_POST = do_GET
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
# Keeps one connection, and uses it for each line that it is sent. Then it waits for the connection's end.
_CLIENT = """
import socket, sys
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
while True:
    try:
        link.sendall(b"GET / HTTP/1.1\\r\\n\\r\\n")
        said = link.recv(1000).decode().rpartition("\\r\\n\\r\\n")[2].partition(".")[0]
    except OSError:
        said = ""
    print(said or "cut", flush=True)
    if not said or not sys.stdin.readline():
        break
"""
DIRECT = "curl -sS --max-time 60 --noproxy '*'"
PROXIED = "curl -sS --max-time 60 --noproxy '' --proxy $http_proxy"


def image_for(person, request):
    """Give the person an engine, unless their backend has one, and return an image that it has."""
    if not hasattr(person, "engine"):
        person.engine = engine_for("docker", request)
        person.environment[person.engine.variable] = person.engine.address
    return give_python(person.engine)


def web(image, name, published=None, **keys):
    port = f"{published}:8000" if published else "8000"
    return {"image": image, "command": ["python3", "-c", _SERVER, name], "ports": [port], **keys}


def compose(**services):
    return json.dumps({"services": services})


def write_inside(box, text, path="compose.yaml"):
    box.ok(f"printf %s {shlex.quote(text)} > {path}")


class KeptConnection:
    def __init__(self, box, host, port):
        self._process = box.person.start("exec", box.name, "--", "python3", "-c", _CLIENT, host, port)
        self.greeting = self._process.stdout.readline().strip()

    def use(self):
        self._process.stdin.write("\n")
        self._process.stdin.flush()
        return self._process.stdout.readline().strip()
