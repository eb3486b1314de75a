import base64
import random
import string
import sysconfig
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from containment.policy.secrets import Finding, find_secrets


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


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
        ("PyPI token", "pypi-AgE" + noise(150)),
    ],
    ids=lambda value: value[:10],
)
def test_a_key_is_found_on_its_line(kind, key):
    assert find_secrets(f'one\nKEY="{key}" # {key}\n"a\\n{key}"') == [Finding(2, kind), Finding(3, kind)]


@pytest.mark.parametrize("form", [serialization.PrivateFormat.PKCS8, serialization.PrivateFormat.OpenSSH])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", "\n+", '\\n" +\n    "'])
def test_a_private_key_is_found_however_it_is_quoted(form, newline):
    key = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    text = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
    assert find_secrets("\n" + text.replace("\n", newline)) == [Finding(2, "private key")]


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
    ],
    ids=lambda text: text[:12],
)
def test_look_alikes_raise_no_alarm(text):
    assert find_secrets(text) == []


def test_the_standard_library_raises_no_alarm():
    sources = list(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    assert len(sources) > 100
    assert find_secrets("".join(source.read_text(errors="replace") for source in sources)) == []
