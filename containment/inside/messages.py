"""The format of every message between containment's processes, and its one decoder.

A message is a line of JSON: `{"v": VERSION, "method": NAME, "params": {FIELD: VALUE}}`. Each channel declares
its messages as subclasses of `Message`, and lists what each end accepts in a `Schema`:

    class Exited(Message, method="exited"):
        id: int
        status: Annotated[int, range(256)] = 0

    FROM_INIT = Schema(1, Exited)

The decoder checks each field against its annotation, so no handler sees bad input. It ignores unknown fields,
so adding a field with a default keeps the version. Any other change raises it.
"""

import binascii
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin

Check = Callable[[Any], Any]  # takes parsed JSON, and returns the field's value or raises ValueError


class BadMessage(ConnectionError):
    """The peer sent something that the channel's schema does not allow."""


class WrongVersion(BadMessage):
    """The peer speaks another version of the channel's schema."""


@dataclass_transform()
class Message:
    """A record of annotated fields, used like a dataclass. With no `method`, it is a part of other messages.

    A field is bool, int, float, str, bytes, None, Any, a Literal, a Message, or a union, list, tuple or dict
    of these. `Annotated[TYPE, BOUND]` adds a bound: a range, or a function that says whether a value is good.
    """

    method: ClassVar[str]
    _types: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, method: str = "") -> None:
        super().__init_subclass__()
        cls.method, cls._types = method, cls._types | cls.__annotations__

    def __init__(self, *values: Any, **named: Any) -> None:
        named.update(zip(self._types, values, strict=False))
        for name in self._types:
            setattr(self, name, named[name] if name in named else getattr(self, name))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def to_params(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_params(cls, params: Any) -> Self:
        fields = {}
        for name, kind in cls._types.items():
            if name in _exactly(dict, params):
                try:
                    fields[name] = _check_for(kind)(params[name])
                except (ValueError, OverflowError):
                    raise ValueError(f"{name} is not valid") from None
            elif not hasattr(cls, name):
                raise ValueError(f"{name} is missing")
        return cls(**fields)


class Schema:
    """The messages that one end of a channel accepts, and the version that both ends speak."""

    def __init__(self, version: int, *accepted: type[Message]) -> None:
        self.version = version
        self.accepted = {kind.method: kind for kind in accepted}

    def encode(self, message: Message) -> bytes:
        return _ENCODER.encode(self.to_json(message)).encode() + b"\n"

    def decode(self, line: bytes) -> Message:
        """Raises BadMessage, and nothing else, whatever the bytes. Its text quotes none of them."""
        try:
            document = _exactly(dict, json.loads(line))
        except (ValueError, RecursionError):
            raise BadMessage("a message is not a JSON object") from None
        return self.from_json(document)

    def to_json(self, message: Message) -> dict[str, Any]:
        return {"v": self.version, "method": message.method, "params": message.to_params()}

    def from_json(self, document: dict[str, Any]) -> Message:
        if document.get("v") != self.version:
            raise WrongVersion(f"a message is not of version {self.version}")
        if not isinstance(method := document.get("method"), str) or method not in self.accepted:
            raise BadMessage("a message is of an unknown kind")
        try:
            return self.accepted[method].from_params(document.get("params"))
        except ValueError as error:
            raise BadMessage(f"in the message {method!r}, {error}") from None


def _to_json(value: Message | bytes | Mapping[str, Any]) -> Any:
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    return value.to_params() if isinstance(value, Message) else dict(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_to_json)


def _exactly(kind: type, value: Any) -> Any:
    """Not `isinstance`, which takes True for an int."""
    return _require(type(value) is kind, value)


def _require(condition: object, value: Any) -> Any:
    if not condition:
        raise ValueError("a value is not valid")
    return value


@functools.cache
def _check_for(kind: Any) -> Check:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind is float:
        return lambda value: _require(type(value) in (int, float) and abs(float(value)) < 1e300, value)
    if kind is bytes:
        return lambda value: binascii.a2b_base64(_exactly(str, value), strict_mode=True)
    if origin is None:
        return kind.from_params if issubclass(kind, Message) else functools.partial(_exactly, kind)
    if origin is Literal:
        return lambda value: _require(value in arguments, value)
    if origin is Annotated:
        check, bound = _check_for(arguments[0]), arguments[1]
        allows = bound if callable(bound) else bound.__contains__
        return lambda value: _require(allows(checked := check(value)), checked)
    checks = [_check_for(each) for each in arguments if each is not ...]
    if origin in (Union, UnionType):
        return functools.partial(_first_that_fits, checks)
    if origin in (dict, Mapping):
        return lambda value: {checks[0](key): checks[1](each) for key, each in _exactly(dict, value).items()}
    if origin is tuple and ... not in arguments:
        return lambda value: tuple(each(it) for each, it in zip(checks, _exactly(list, value), strict=True))
    assert origin in (list, Sequence, tuple), kind
    return lambda value: (tuple if origin is tuple else list)(map(checks[0], _exactly(list, value)))


def _first_that_fits(checks: Sequence[Check], value: Any) -> Any:
    for check in checks[:-1]:
        try:
            return check(value)
        except ValueError:
            continue
    return checks[-1](value)
