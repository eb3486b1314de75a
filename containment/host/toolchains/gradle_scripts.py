"""Rewrites a Gradle init script for the sandbox. It is a program, so only the usual spellings are known."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from containment.host.agents.redaction import WITHHELD, redact
from containment.host.toolchains import jvm_settings
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_LONG_STRING = r"(\"{3}|'{3})[\s\S]*?\1"
_TOKENS = re.compile(rf"{_LONG_STRING}|{_STRING}|//.*|/\*[\s\S]*?\*/|[{{}}]")
_EXPRESSION = rf"""((?:{_STRING}|[^\n;{{}}"'])+)"""
_ASSIGNMENT = rf"\b(?:def|va[lr]|String|ext\.) ?(\w+)(?:: ?String)? *= *{_EXPRESSION}"
_URL_LOGIN = r"(://(?!git@)(?:[^\s/:@]*:)?)[^\s/:@$][^\s/@$]*(?<!-placeholder)@"
_REPOSITORY = re.compile(rf"""\b(?:maven|ivy)\s*(?:\(((?:{_STRING}|\([^()]*\)|[^()\n"'])*)\))?[ \t]*(\{{)?""")
# What stands before a string and gives it a name, as in `token = ` and `setProperty("a.token", `.
_NAMING = re.compile(r"""(\w+)(?:[ \t]*:[ \t]*String)?["'\]]*[ \t]*[=:(, \t][ \t(]*$""")
# The same for a string that is used when another value is missing, as in `token = find("a") ?: `.
_FALLBACK = re.compile(r"""(\w+)[ \t]*(?:=|(?<=password)).*(?:\?:|[oO]rElse\()[ \t]*$""")


def _setting(name: str, block: str) -> re.Match[str] | None:
    """Find where `block` sets `name`, as in `url = …`, `url …` and `setUrl(…)`."""
    start = rf"(?:^|(?<=[\s;{{.]))(?:{name}|set{name.title()})(?:[ \t]*=[ \t]*|[ \t]+|(?=\())"
    return re.search(start + _EXPRESSION, block)


class InitScript:
    """One init script. `rewritten` also fills `stand_ins` and `withheld`, for Gradle's properties."""

    def __init__(self, context: ToolContext, file: Path, text: str, properties: Mapping[str, str]) -> None:
        self._context, self._file, self._properties = context, file, properties
        self._text = _TOKENS.sub(_without_comment, text)  # old passwords end up in comments
        self._variables = dict(re.findall(_ASSIGNMENT, self._text))
        self._secrets: list[str] = []
        self.stand_ins: dict[str, str] = {}  # for the properties that hold a login
        self.withheld: dict[str, str] = {}  # the same, where it is not brokered
        self._passwords: set[str] = set()  # all that a repository may use, brokered or not

    def rewritten(self) -> str:
        """The script for use inside, with its repositories allowed and their logins brokered."""
        pieces: list[str] = []
        position = 0
        for start, end, argument in self._repositories():
            if start >= position:
                self._note_passwords(self._text[start:end])
                pieces += (self._text[position:start], self._rewrite(self._text[start:end], argument))
                position = end
        brokered = "".join([*pieces, self._text[position:]])
        brokered = _without_strings(brokered, self._secrets)
        others = self._passwords.difference(self._secrets)
        self.withheld = {key: WITHHELD for key, value in self._properties.items() if value in others}
        text = re.sub(f"{_LONG_STRING}|{_STRING}", _without_secret, _without_strings(brokered, others))
        text = redact(text, self._secrets)
        if text != brokered or self.withheld:
            reason = "It looks like a secret, and is not the login of a repository with a known address."
            advice = "Have the script read it from a variable, and pass that in with --env NAME."
            self._context.leave_out(f"a value in {self._file}", reason, advice)
        return text

    def _repositories(self) -> Iterator[tuple[int, int, str]]:
        """The start and end of each repository's declaration, and its argument in brackets."""
        for found in _REPOSITORY.finditer(self._text):
            end, depth = found.end(), 1
            for token in _TOKENS.finditer(self._text, end) if found[2] else ():
                end, depth = token.end(), depth + {"{": 1, "}": -1}.get(token[0], 0)
                if not depth:
                    break
            if found[1] or found[2]:
                yield found.start(), end, found[1] or ""

    def _note_passwords(self, block: str) -> None:
        rest = block.partition("credentials")[2]
        if given := _setting("value" if "HttpHeaderCredentials" in rest else "password", rest):
            expression = self._variables.get(given[1].strip("() \t\r")) or given[1]
            self._passwords.update(filter(None, map(self._value, expression.split("?:"))))

    def _value(self, expression: str, depth: int = 0) -> str:
        """Evaluate a string, a variable of the script or the environment, or a property. Empty otherwise."""
        if depth > 5:
            return ""
        if literal := re.fullmatch(rf"(?:url *= *)?(?:uri|URI)?[( ]*({_STRING})[) ]*", expression.strip()):
            text = literal[1][1:-1]
            if literal[1][0] == '"':
                reference = r"(?<!\\)\$(?:\{([^}]*)\}|(\w+))"
                text = re.sub(reference, lambda it: self._value(it[1] or it[2], depth + 1) or it[0], text)
            return re.sub(r"\\(.)", r"\1", text)
        if "+" in re.sub(_STRING, "", expression):
            return ""
        for quoted, word in re.findall(r"""["']([\w.-]+)["']|(\w+)""", expression):
            if (quoted or word) in self._properties:
                return self._properties[quoted or word]
            if word in self._variables:
                return self._value(self._variables[word], depth + 1)
            if "env" in expression.lower() and (quoted or word).isupper() and (quoted or word) in os.environ:
                return os.environ[quoted or word]
        return ""

    def _rewrite(self, block: str, argument: str) -> str:
        url = _setting("url", block) if not argument else None
        expression = url[1] if url else argument
        if "://" not in (named := self._value(expression)) or "$" in named:
            return block
        inside, endpoint = jvm_settings.allow(self._context, "Gradle", named)
        if endpoint and endpoint.login:
            jvm_settings.broker_login(self._context, "Gradle", [endpoint], *jvm_settings.login_of(endpoint))
            inside = endpoint.url_with_placeholder
        if inside != named:
            self._secrets.append(named)
        if inside != named or named not in expression:  # what it was read from may not exist inside
            block = block.replace(expression, f'(uri("{inside}"))' if url else f'"{inside}"', 1)
        return self._with_stand_ins(block, endpoint) if endpoint else block

    def _with_stand_ins(self, block: str, endpoint: HttpEndpoint) -> str:
        head, word, rest = block.partition("credentials")
        is_header = "HttpHeaderCredentials" in rest
        fields = ("name", "value") if is_header else ("username", "password")
        first, second = (_setting(field, rest) for field in fields)
        if first and second and (secret := self._value(second[1])):
            name = self._value(first[1])
            if is_header:
                value = jvm_settings.broker_header(self._context, "Gradle", [endpoint], name, secret)
                stand_ins = name, value
            else:
                stand_ins = jvm_settings.broker_login(self._context, "Gradle", [endpoint], name, secret)
            self._secrets.append(secret)
            self.stand_ins |= {key: stand_ins[1] for key, it in self._properties.items() if it == secret}
            pairs = zip((first, second), stand_ins, strict=True)
            for given, stand_in in sorted(pairs, key=lambda pair: -pair[0].start()):
                rest = f'{rest[: given.start(1)]}("{stand_in}") {rest[given.end(1) :]}'
        elif "PasswordCredentials" in rest and (named := _setting("name", block)):
            keys = [f"{self._value(named[1])}{part}" for part in ("Username", "Password")]
            if all(key in self._properties for key in keys):
                user, password = (self._properties[key] for key in keys)
                stand_ins = jvm_settings.broker_login(self._context, "Gradle", [endpoint], user, password)
                self.stand_ins |= zip(keys, stand_ins, strict=True)
        return head + word + rest


def _without_comment(token: re.Match[str]) -> str:
    return "\n" * token[0].count("\n") if token[0].startswith("/") else token[0]


def _without_strings(text: str, values: Iterable[str]) -> str:
    for value in values:
        text = re.sub(rf"""(["']){re.escape(value)}\1""", rf"\1{WITHHELD}\1", text)
    return text


def _without_secret(string: re.Match[str]) -> str:
    value = string[0].strip("\"'")
    if "://" in value:
        text = re.sub(_URL_LOGIN, rf"\1{WITHHELD}@", string[0])
        return re.sub(
            r"""(?<=[?&])([\w.-]+)=([^\s&$"']+)""",
            lambda it: f"{it[1]}={WITHHELD}" if jvm_settings.is_secret(it[1], it[2]) else it[0],
            text,
        )
    if value.endswith(("-placeholder", WITHHELD)):
        return string[0]
    before = string.string[max(0, string.start() - 200) : string.start()]
    name = _FALLBACK.search(before) or _NAMING.search(before)
    return f'"{WITHHELD}"' if name and jvm_settings.is_secret(name[1], value) else string[0]
