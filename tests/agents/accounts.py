"""Made-up subscription logins, as each agent stores them, and a provider whose refresh tokens work once."""

import base64
import json
import select
import socket
import threading
import time
import urllib.parse

from tests.support.servers import Reply, TcpServer

FILES = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "gemini": ".gemini/oauth_creds.json",
    "opencode": ".local/share/opencode/auth.json",
}
# In every real token, so that one search finds any of them.
MARK = "realsecret"


def jwt(expires, signature):
    account = {"chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus", "chatgpt_user_id": "user-1"}
    claims = {"exp": int(expires), "email": "person@example.test", "https://api.openai.com/auth": account}
    parts = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "RS256"}, claims)
    )
    return ".".join([*(part.rstrip("=") for part in parts), signature])


class Account:
    """Serves the token endpoints on `model`. As with the real ones, a token used twice ends the login."""

    def __init__(self, model, person, agent):
        self.file = person.home / FILES[agent]
        self.refreshes = []  # the parameters of each
        self.logged_in = True
        self.before_answer = lambda: None
        self._agent = agent
        self._lock = threading.Lock()
        self.access, self.refresh = jwt(time.time() - 60, f"{MARK}-access-0"), f"{MARK}-refresh-0"
        self.store(time.time() - 60)
        model.routes |= dict.fromkeys(("/v1/oauth/token", "/oauth/token", "/token"), self._token)
        model.routes |= {
            path: lambda _, reply=reply: Reply.json(reply) for path, reply in _ACCOUNT_PAGES.items()
        }

    def store(self, expires):
        """Write the current tokens down, as the agent does."""
        access, refresh, milliseconds = self.access, self.refresh, int(expires * 1000)
        scopes = ["user:inference", "user:profile"]
        identity = jwt(expires, f"{MARK}-identity")
        tokens = {"access_token": access, "refresh_token": refresh, "id_token": identity}
        document = {
            "claude": {
                "claudeAiOauth": {"accessToken": access, "refreshToken": refresh, "expiresAt": milliseconds}
                | {"scopes": scopes, "subscriptionType": "max"},
                "mcpOAuth": {"tracker": {"accessToken": f"{MARK}-mcp"}},
            },
            "codex": {
                "auth_mode": "chatgpt",
                "OPENAI_API_KEY": None,
                "tokens": tokens | {"account_id": "account-1"},
                "last_refresh": "2020-01-01T00:00:00Z",
            },
            "gemini": tokens | {"expiry_date": milliseconds, "token_type": "Bearer", "scope": "openid"},
            "opencode": {
                "openai": {"type": "oauth", "access": access, "refresh": refresh, "expires": milliseconds}
                | {"accountId": "account-1"}
            },
        }[self._agent]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(document))

    def rotate(self):
        self.access = jwt(time.time() + 3600, f"{MARK}-access-{len(self.refreshes)}")
        self.refresh = f"{MARK}-refresh-{len(self.refreshes)}"

    def _token(self, request):
        form = "form" in request.headers["content-type"]
        fields = dict(urllib.parse.parse_qsl(request.body.decode())) if form else request.json()
        self.refreshes.append(fields)
        self.before_answer()
        with self._lock:
            self.logged_in &= fields["refresh_token"] == self.refresh
            if not self.logged_in:
                return Reply.json({"error": "invalid_grant"}, 400)
            self.rotate()
            tokens = {"access_token": self.access, "refresh_token": self.refresh}
            return Reply.json(tokens | {"expires_in": 3600, "scope": "user:inference user:profile"})


_ACCOUNT_PAGES = {
    "/tokeninfo": {"expires_in": 3600, "scope": "openid"},
    "/v1internal:loadCodeAssist": {
        "currentTier": {"id": "standard-tier"},
        "cloudaicompanionProject": "project",
    },
    "/backend-api/wham/accounts/check": {
        "accounts": [
            {
                "id": "account-1",
                "structure": "personal",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ],
        "default_account_id": "account-1",
    },
}


def proxy_to(model):
    """A proxy that leads every tunnel to `model`, for an agent that runs on the host."""

    def tunnel(connection):
        while (head := connection.recv(65536)) and not head.endswith(b"\r\n\r\n"):
            pass
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((model.address, model.port)) as onward:
            other = {connection: onward, onward: connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    return TcpServer(tunnel)


def hosts_of(found):
    """Where a survey's model keys may go."""
    return {host.host for each in found.provisions.credentials if each.is_for_model for host in each.hosts}


def left_out(found):
    return "\n".join(f"{it.what}: {it.reason} {it.advice} {it.command}" for it in found.provisions.left_out)


def stop_of(found):
    """Why a start would stop, and the fix."""
    return "\n".join(f"{it.reason} {it.advice}" for it in found.provisions.stops)
