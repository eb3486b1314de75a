"""The cache of the methods that dataclasses generate."""

import subprocess
import sys

from tests.support.person import PROJECT

SCRIPT = """
import dataclasses, sys
from containment import class_cache
compiled = []
class_cache._stored()
sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(arguments))
with class_cache.in_use():
    point = dataclasses.dataclass(frozen=True)(type("Point", (), {"__annotations__": {sys.argv[1]: int}}))
class_cache.save()
assert point(1) == point(1) != point(2) and "exec" not in vars(dataclasses)
print(point(1), bool(compiled))
"""


def test_methods_are_compiled_once_and_a_damaged_cache_is_replaced(tmp_path):
    def define(field, *options):
        command = [sys.executable, *options, "-X", f"pycache_prefix={tmp_path}", "-c", SCRIPT, field]
        return subprocess.check_output(command, env={"PYTHONPATH": PROJECT}, text=True).strip()

    assert define("x", "-B") == define("x") == "Point(x=1) True"
    assert (define("x"), define("y"), define("y")) == (
        "Point(x=1) False",
        "Point(y=1) True",
        "Point(y=1) False",
    )
    (file,) = tmp_path.rglob("*methods*")
    for damaged in (b"", file.read_bytes()[:-9], file.read_bytes().replace(b"self", b"sElf")):
        file.write_bytes(damaged)
        assert (define("x"), define("x")) == ("Point(x=1) True", "Point(x=1) False")
