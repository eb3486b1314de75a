import base64
import random
import re
import string
import sysconfig
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from containment.host.agents.redaction import WITHHELD, redact
from containment.policy.secrets import SHAPES, SecretFinding, find_secrets
from tests.support.secrets import SAMPLES, noise


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("Anthropic key", "sk-ant-api03-" + noise(95)),
        ("OpenAI key", "sk-proj-" + noise(120)),
        ("OpenAI key", "sk-" + noise(48)),
        ("OpenRouter key", "sk-or-v1-" + noise(64, "0123456789abcdef")),
        ("AWS access key", "AKIA" + noise(16, string.ascii_uppercase)),
        ("AWS secret key", "aws_secret_access_key = " + noise(40)),
        ("Google API key", "AIza" + noise(35)),
        ("GitHub token", "ghp_" + noise(36)),
        ("GitHub token", "github_pat_" + noise(82)),
        ("GitLab token", "glpat-" + noise(20)),
        ("Slack token", "xoxb-1234567890-" + noise(30)),
        ("Stripe key", "sk_live_" + noise(24)),
        ("npm token", "npm_" + noise(36)),
        ("xAI key", "xai-" + noise(80)),
        ("PyPI token", "pypi-AgE" + noise(150)),
    ],
    ids=lambda value: value[:10],
)
def test_a_key_is_found_on_its_line(kind, key):
    assert find_secrets(f'one\nKEY="{key}" # {key}\n"a\\n{key}"') == [
        SecretFinding(2, kind),
        SecretFinding(3, kind),
    ]


@pytest.mark.parametrize("form", [serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.OpenSSH])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", "\n+", '\\n" +\n    "'])
def test_a_private_key_is_found_however_it_is_quoted(form, newline):
    key = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    text = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
    assert find_secrets("\n" + text.replace("\n", newline)) == [SecretFinding(2, "private key")]
    redacted = redact(text.replace("\n", newline) + "after")
    assert not any(line in redacted for line in text.splitlines()[1:-1])
    assert redacted.endswith(f"PRIVATE KEY-----{newline}after")


def test_an_encrypted_key_loses_its_body():
    head = "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n"
    end = "\n-----END RSA PRIVATE KEY-----\n"
    assert redact(f"{head}{noise(64)}\n{noise(10)}=={end}") == head + WITHHELD + end


def test_every_shape_has_a_sample():
    texts = [sample.text.encode() for sample in SAMPLES]
    for shape in SHAPES:
        assert any(
            re.search(shape.pattern.encode(), text.lower() if shape.any_case else text)
            for text, sample in zip(texts, SAMPLES, strict=True)
            if sample.kind == shape.kind
        ), shape


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.kind)
def test_every_shape_is_found_and_taken_out(sample):
    text = f"é\n{sample.text}\n# İ\n"
    assert SecretFinding(2, sample.kind) in find_secrets(text)
    assert sample.secret not in redact(text)
    assert redact(text).startswith("é\n") and redact(text).endswith("\n# İ\n")
    assert find_secrets(redact(text)) == []


@pytest.mark.parametrize("value", ["hunter2024", "c0rrect-horse-123", noise(32)])
@pytest.mark.parametrize(
    "form",
    [
        'API_KEY = "@"',
        "export API_KEY=@",
        "Bash(export PGPASSWORD=@)",
        "api_key: str = '@'",
        'const apiKey = "@";',
        '{"api_key": "@", "b": 1}',
        '"{\\"token\\":\\"@\\"}"',
        "api_key: @",
        "password = @",
        'os.environ["GH_TOKEN"] = "@"',
        'os.environ.get("API_KEY", "@")',
        'key="${API_KEY:-@}"',
        "set -gx GH_TOKEN @",
        "setenv GH_TOKEN @",
        '$env:GH_TOKEN = "@"',
        'Bash(curl -H "X-Api-Key: @":*)',
        'curl -H "Authorization: token @"',
        "tool --api-key @ --fast",
        '["--token", "@"]',
        "https://a.test/?api_key=@&b=1",
        "//r.test/:_authToken=@",
        "machine a.test login me password @",
    ],
)
def test_a_named_value_is_taken_out_and_nothing_around_it(form, value):
    assert redact(form.replace("@", value)) == form.replace("@", WITHHELD)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://postgres:hunter2@localhost/dev",
        "postgresql://postgres:postgres@db.test/dev",
        "postgresql://postgres:postgres@localhost.db.test/dev",
        f"http://{noise(32)}:{noise(32)}@localhost",
        f"S3_KEY={noise(20)}/{noise(19)}",
        "DB_PASSWORD=summer/2024",
    ],
)
def test_what_only_resembles_a_local_default_or_a_path_is_taken_out(text):
    assert WITHHELD in redact(text)


def test_a_passphrase_needs_no_digit():
    assert redact('password = "correct-horse-battery"') == f'password = "{WITHHELD}"'


@pytest.mark.parametrize(
    "text",
    [
        'API_KEY = os.environ["API_KEY_2"]',
        'API_KEY = "your-api-key-123"',
        'api_key = "ANTHROPIC_API_KEY"',
        'export GH_TOKEN="$(pass show github2)"',
        "export GH_TOKEN=${GH_TOKEN2}",
        "token = base64.b64encode(data)",
        "token = tokens2[0]",
        "client(api_key=args.key1, password=password2)",
        "private_key: ed25519.Ed25519PrivateKey",
        '{"key": "ctrl+f12", "max_token": 200000, "auth": "oauth2", "jsonwebtoken": "^9.0.2"}',
        "MAX_TOKEN = 100000",
        "CACHE_KEY=deps-2024",
        "SSH_KEY=~/.ssh/id_ed25519",
        "S3_KEY=backups/2024/db.tar",
        "KMS_KEY=alias/prod-2024",
        "psql postgresql://postgres:postgres@localhost:5432/dev",
        "amqp://guest:guest@127.0.0.1 or amqp://guest:guest@[::1]:5672",
        'CREDENTIALS = "account-2024.json"',
        'pat = "[a-z0-9]+"',
        'password: "Needs 8 characters"',
        "The token sha256sum prints is valid for 3600s.",
        "Use http://user:password@proxy:8080 or https://me:${TOKEN}@a.test",
        'header = "-----BEGIN RSA PRIVATE KEY-----"\nparse(header)',
    ],
)
def test_ordinary_code_and_settings_stay_as_they_are(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "AKIAIOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        "task-" + noise(48),
        "sk-learn-is-a-library-for-machine-learning-in-python-and-more",
        'if line == "-----BEGIN RSA PRIVATE KEY-----":\n    return parse(line)',
        base64.b64encode(random.Random(1).randbytes(3 << 20)).decode(),
        "sk-" * 200_000,
        "-----BEGIN PRIVATE KEY-----\n" * 50_000,
        "key=" * 100_000,
        'token="1' + "[a-z]" + "[" * 200_000,
        "eyJ" * 100_000 + ".eyJ",
        "://a:" * 100_000,
    ],
    ids=lambda text: text[:12],
)
def test_look_alikes_raise_no_alarm(text):
    assert find_secrets(text) == []


def test_the_standard_library_raises_no_alarm():
    sources = list(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    assert len(sources) > 100
    assert find_secrets("".join(source.read_text(errors="replace") for source in sources)) == []
