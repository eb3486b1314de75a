"""A made-up secret of every shape. They are put together here, so that no scanner takes this for a leak."""

import random
import string
from typing import NamedTuple

_HEX = "0123456789abcdef"
_UPPER = string.ascii_uppercase + string.digits


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


class Sample(NamedTuple):
    kind: str
    text: str
    secret: str


def _key(kind, start, secret):
    return Sample(kind, f'connect("{start}{secret}")', secret)


def _within(kind, form, secret="q7Xr2mZp9LkT4vWb8NcY3hJd6sFg1uEa"):
    return Sample(kind, form.format(secret), secret)


_PEM = "-----BEGIN PRIVATE " + "KEY-----\n{}\n-----END PRIVATE KEY-----"
_PUTTY = "PuTTY-User-Key-" + "File-3: ssh-ed25519\nEncryption: none\nPrivate-Lines: 1\n{}\nPrivate-MAC: 0a1b"
_NAMES = (
    "API_KEY",
    "authToken",
    "client_secret",
    "password",
    "DB_PWD",
    "_auth",
    "credentials",
    "COOKIE",
    "DSN",
)

SAMPLES = [
    _within("private key", _PEM, noise(64)),
    _within("private key", _PEM, noise(24)),
    _within("private key", _PUTTY),
    _key("age key", "AGE-SECRET-KEY-1", noise(58, _UPPER)),
    _key("Anthropic key", "sk-ant-api03-", noise(95)),
    _key("OpenRouter key", "sk-or-v1-", noise(64, _HEX)),
    _key("OpenAI key", "sk-proj-", noise(120)),
    _key("OpenAI key", "sk-", noise(48)),
    _key("API key", "sk-", noise(32, _HEX)),
    _key("AWS access key", "AKIA", noise(16, _UPPER)),
    _key("AWS access key", "ASIA", noise(16, _UPPER)),
    _within("AWS secret key", f"AKIA{noise(16, _UPPER)},\n{{}}", noise(40)),
    _within("AWS secret key", "AWS_SECRET_ACCESS_KEY={}", noise(40)),
    _key("Azure storage key", "AccountKey=", noise(86) + "=="),
    _key("Google API key", "AIza", noise(35)),
    _key("Google OAuth token", "ya29.", noise(250)),
    _key("Google OAuth secret", "GOCSPX-", noise(28)),
    _key("GitHub token", "ghp_", noise(36)),
    _key("GitHub token", "github_pat_", noise(40)),
    _key("GitLab token", "glpat-", noise(20)),
    _key("Slack token", "xoxb-1-", noise(30)),
    _key("Slack webhook", "https://hooks.slack.com/services/T01234567A/B01234567A/", noise(24)),
    _key("Stripe key", "sk_live_", noise(20)),
    _key("Stripe key", "rk_live_", noise(24)),
    _key("npm token", "npm_", noise(36)),
    _key("PyPI token", "pypi-AgE", noise(150)),
    _key("Hugging Face token", "hf_", noise(34, string.ascii_letters)),
    _key("Groq key", "gsk_", noise(52)),
    _key("xAI key", "xai-", noise(80)),
    _key("SendGrid key", f"SG.{noise(22)}.", noise(43)),
    _key("DigitalOcean token", "dop_v1_", noise(64, _HEX)),
    _key("signed token", f"eyJ{noise(17)}.eyJ{noise(60)}.", noise(43)),
    _within("bearer token", 'send("Bearer {}")'),
    _within("key in a header", "curl -H 'Authorization: Basic {}'"),
    _within("password in a URL", "postgres://me:{}@db.company.test/app"),
    _within("password in a command", "curl -s -u me:{} https://a.test"),
    _within("password in XML", "<password>{}</password>"),
    *(_within("key or password", f'{name} = "{{}}"') for name in _NAMES),
]
