"""A scripted model server for the real agents: Anthropic, OpenAI chat and responses, and Gemini, over TLS.

    with Model(tmp_path) as model:
        model.script(Shell("echo hi > note.txt"), "All done.")
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.containment("run", *model.flags, "--", "opencode", "run", "go")
        assert model.keys == {"made-up-key"}

Each request that offers a shell tool takes the next step. Any other, such as one for a title, gets a word.
"""

import json
import ssl
import threading
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOSTS = (
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "openrouter.ai",
    "api.githubcopilot.com",
    "opencode.ai",
    "models.example.test",
)
SHELL_TOOLS = {
    "bash": "command",
    "Bash": "command",
    "run_shell_command": "command",
    "shell_command": "command",
    "exec_command": "cmd",
}


@dataclass
class Shell:
    command: str


@dataclass
class Request:
    host: str
    method: str
    path: str
    headers: dict
    body: str

    @property
    def key(self):
        sent = (self.headers.get(name) for name in ("x-api-key", "x-goog-api-key", "authorization"))
        return next((value.removeprefix("Bearer ") for value in sent if value), None)


@dataclass
class Call:
    id: str
    name: str
    arguments: dict


class Model:
    def __init__(self, folder, hosts=HOSTS, tls=True):
        self.requests = []
        self.results = []  # what the shell tool printed, as the agent reported it
        self.routes = {}  # path -> function from a Request to (status, JSON), for all that is not a model
        self._steps = deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self._server.handle_error = lambda *_: None  # agents hang up without warning
        self.port = self._server.server_port
        self.flags = [word for host in hosts for word in ("--resolve", f"{host}=127.0.0.1:{self.port}")]
        self.environment = {}
        if tls:
            self.environment["SSL_CERT_FILE"] = str(folder / "model-ca.pem")
            self._server.socket = _context(folder, hosts).wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        """Add steps: a Shell is a call of the shell tool, and a string is said and ends the turn."""
        self._steps.extend(steps)

    @property
    def keys(self):
        return {request.key for request in self.requests} - {None}

    @property
    def heard(self):
        """All that the agent sent, to look for a prompt, an instruction or a secret in."""
        return "\n".join(request.body for request in self.requests)

    def answer(self, request):
        """A status, and JSON or a list of server-sent events."""
        self.requests.append(request)
        path = request.path.partition("?")[0]
        if path in self.routes:
            return self.routes[path](request)
        if "upgrade" in request.headers:
            return 426, {}
        if path.endswith(("/count_tokens", ":countTokens")):
            return 200, {"input_tokens": 1, "totalTokens": 1}
        protocol = next((speak for ending, speak in _PROTOCOLS.items() if path.endswith(ending)), None)
        if protocol is None or request.method != "POST":
            return 404, {"error": {"type": "not_found_error", "message": "not scripted"}}
        body = json.loads(request.body)
        self.results += [result for result in _results(body) if result not in self.results]
        return 200, protocol(self._next_step(body), body, path)

    def _next_step(self, body):
        tools = (table.get("name") for table in _tables(body.get("request", body).get("tools", [])))
        tool = next((name for name in tools if isinstance(name, str) and name in SHELL_TOOLS), None)
        if tool is None or not self._steps:
            return "Fine."
        step = self._steps.popleft()
        if isinstance(step, str):
            return step
        arguments = {SHELL_TOOLS[tool]: step.command}
        if tool in ("bash", "Bash", "run_shell_command"):
            arguments["description"] = "A scripted step"
        return Call(f"call_{len(self.requests)}", tool, arguments)


def _tables(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _tables(item)


def _results(body):
    for table in _tables(body):
        if table.get("type") == "tool_result" or table.get("role") == "tool":
            result = table.get("content", "")
        elif table.get("type") == "function_call_output":
            result = table["output"]
        elif "functionResponse" in table:
            result = table["functionResponse"]["response"].get("output", table)
        else:
            continue
        yield result if isinstance(result, str) else json.dumps(result)


def _anthropic(step, body, path):
    if isinstance(step, Call):
        block, stop = {"type": "tool_use", "id": step.id, "name": step.name, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        whole = block | {"input": step.arguments}
    else:
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta, whole = {"type": "text_delta", "text": step}, block | {"text": step}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(body['messages'])}", "type": "message", "role": "assistant"}
    message |= {"model": body["model"], "content": [], "usage": usage}
    if not body.get("stream"):
        return message | {"content": [whole], "stop_reason": stop}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": usage},
        {"type": "message_stop"},
    ]


def _chat(step, body, path):
    message, stop = {"role": "assistant", "content": step}, "stop"
    if isinstance(step, Call):
        function = {"name": step.name, "arguments": json.dumps(step.arguments)}
        call = {"index": 0, "id": step.id, "type": "function", "function": function}
        message, stop = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    reply = {"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
    if not body.get("stream"):
        return reply | usage | {"choices": [{"index": 0, "message": message, "finish_reason": stop}]}
    return [
        reply | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        reply | usage | {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
        "[DONE]",
    ]


def _responses(step, body, path):
    item = {"id": f"item_{len(body['input'])}", "status": "completed"}
    where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    if isinstance(step, Call):
        arguments = json.dumps(step.arguments)
        item |= {"type": "function_call", "call_id": step.id, "name": step.name, "arguments": arguments}
        opened = item | {"arguments": ""}
        delta = {"type": "response.function_call_arguments.delta", "delta": arguments}
    else:
        content = [{"type": "output_text", "text": step, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
        opened = item | {"content": []}
        delta = {"type": "response.output_text.delta", "delta": step}
    response = {"id": f"resp_{len(body['input'])}", "created_at": 1, "model": body["model"]}
    done = response | {"output": [item], "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
    if not body.get("stream"):
        return done
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.added", "output_index": 0, "item": opened},
        delta | where,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    ]


def _gemini(step, body, path):
    part = {"text": step}
    if isinstance(step, Call):
        part = {"functionCall": {"name": step.name, "args": step.arguments}}
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }
    if "request" in body:  # the service behind a Google login wraps both directions
        reply = {"response": reply}
    return [reply] if "stream" in path else reply


_PROTOCOLS = {
    "/messages": _anthropic,
    "/chat/completions": _chat,
    "/responses": _responses,
    ":generateContent": _gemini,
    ":streamGenerateContent": _gemini,
}


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self._body().decode(errors="replace")
        status, reply = self.server.model.answer(
            Request(headers["host"], self.command, self.path, headers, body)
        )
        streamed = isinstance(reply, list)
        content = ("".join(map(_event, reply)) if streamed else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST

    def _body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


def _context(folder, hosts):
    authority, server = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())

    def certificate(name, key, *extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string("CN=model authority"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=1),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    (folder / "model-ca.pem").write_bytes(
        certificate("model authority", authority, x509.BasicConstraints(True, None), signs)
    )
    (folder / "model.pem").write_bytes(
        certificate("model", server, x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts]))
        + server.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "model.pem")
    return context
