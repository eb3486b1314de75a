"""A scripted model server for the real agents: Anthropic, OpenAI chat and responses, and Gemini, over TLS.

    with Model(tmp_path) as model:
        model.script(Shell("echo hi > note.txt"), "All done.")
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.containment("run", *model.flags, "--", "opencode", "run", "go")
        assert model.keys == {"made-up-key"}

Each request that offers a shell tool takes the next step. Any other, such as one for a title, gets a word.
"""

import json
import uuid
from collections import deque
from dataclasses import dataclass

from tests.support.servers import Authority, HttpServer, Reply
from tests.support.websocket import WebSocket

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
    "exec": "cmd",  # Codex's newer models write JavaScript that calls the other tools
}


@dataclass
class Shell:
    command: str


@dataclass
class Call:
    id: str
    name: str
    arguments: dict


def key_of(request):
    sent = (request.headers[name] for name in ("x-api-key", "x-goog-api-key", "authorization"))
    return next((value.removeprefix("Bearer ") for value in sent if value), None)


class Model(HttpServer):
    def __init__(self, folder, hosts=HOSTS, tls=True):
        self.authority = Authority(folder)
        self.results = []  # what the shell tool printed, as the agent reported it
        self.calls = []  # the requests for a model's reply; an agent sends others beside them, in any order
        self.routes = {}  # path -> function from a Request to a Reply, for all that is not a model
        self.takes_websockets = False
        self.counts_tokens = False  # or else each reply reports one token in and one out
        self._steps = deque()
        super().__init__(self._answer, tls=self.authority if tls else None)
        self.flags = [word for host in hosts for word in ("--resolve", self.pin(host))]
        self.environment = self.authority.environment

    def script(self, *steps):
        """Add steps: a Shell is a call of the shell tool, and a string is said and ends the turn."""
        self._steps.extend(steps)

    @property
    def keys(self):
        return {key_of(request) for request in self.requests} - {None}

    @property
    def heard(self):
        """All that the agent sent, to look for a prompt, an instruction or a secret in."""
        turns = (request for request in self.requests if request.path not in self.routes)
        return "\n".join(request.body.decode(errors="replace") for request in turns)

    def _answer(self, request):
        path = request.path.partition("?")[0]
        if path in self.routes:
            return self.routes[path](request)
        if "upgrade" in request.headers:
            return self._serve_websocket(request) if self.takes_websockets else Reply(status=426)
        if path.endswith(("/count_tokens", ":countTokens")):
            return Reply.json({"input_tokens": 1, "totalTokens": 1})
        protocol = next((speak for ending, speak in _PROTOCOLS.items() if path.endswith(ending)), None)
        if protocol is None or request.method != "POST":
            return Reply.json({"error": {"type": "not_found_error", "message": "not scripted"}}, 404)
        self.calls.append(request)
        body = request.json()
        self.results += [result for result in _results(body) if result not in self.results]
        reply = protocol(self._next_step(body), body, path)
        if self.counts_tokens:
            _count_tokens(request, reply)
        if isinstance(reply, list):
            return Reply.events(_event(each).encode() for each in reply)
        return Reply.json(reply)

    def _serve_websocket(self, request):
        socket, earlier = WebSocket.accept(request), []
        while body := socket.receive():
            earlier.append(body)  # only the first names the tools
            if body.get("generate") is False:
                first, *_, last = _responses("", body, "")
                events = [first, last | {"response": last["response"] | {"output": []}}]
            else:
                events = _responses(self._next_step(body | {"earlier": earlier}), body, "")
            for event in events:
                socket.send(event)

    def _next_step(self, body):
        tools = (table.get("name") for table in _tables([each.get("tools") for each in _tables(body)]))
        tool = next((name for name in tools if isinstance(name, str) and name in SHELL_TOOLS), None)
        wants_title = "format" in body.get("text", {})  # Codex offers its tools even then
        if tool is None or wants_title or not self._steps:
            return "Fine."
        step = self._steps.popleft()
        if isinstance(step, str):
            return step
        arguments = {SHELL_TOOLS[tool]: step.command}
        if tool in ("bash", "Bash", "run_shell_command"):
            arguments["description"] = "A scripted step"
        return Call(f"call_{uuid.uuid4().hex}", tool, arguments)


def _count_tokens(request, reply):
    """Four bytes count as one token."""
    counts = dict.fromkeys(("input_tokens", "prompt_tokens", "promptTokenCount"), len(request.body) // 4)
    for name in ("output_tokens", "completion_tokens", "candidatesTokenCount"):
        counts[name] = len(json.dumps(reply)) // 4
    for table in _tables(reply):
        table |= {name: count for name, count in counts.items() if name in table}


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
        elif table.get("type") in ("function_call_output", "custom_tool_call_output"):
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
    if isinstance(step, Call) and step.name == "exec":
        code = f"text((await tools.exec_command({json.dumps(step.arguments)})).output)"
        item |= {"type": "custom_tool_call", "call_id": step.id, "name": step.name, "input": code}
        opened = item | {"input": ""}
        delta = {"type": "response.custom_tool_call_input.delta", "delta": code}
    elif isinstance(step, Call):
        arguments = json.dumps(step.arguments)
        item |= {"type": "function_call", "call_id": step.id, "name": step.name, "arguments": arguments}
        opened = item | {"arguments": ""}
        delta = {"type": "response.function_call_arguments.delta", "delta": arguments}
    else:
        content = [{"type": "output_text", "text": step, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
        opened = item | {"content": []}
        delta = {"type": "response.output_text.delta", "delta": step}
    response = {"id": f"resp_{len(body['input'])}", "object": "response", "created_at": 1}
    response |= {"model": body["model"], "status": "in_progress", "output": []}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    done = response | {"status": "completed", "output": [item], "usage": usage}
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
    if "responseMimeType" in body.get("request", body).get("generationConfig", {}):  # it is choosing a model
        part = {"text": json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})}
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
