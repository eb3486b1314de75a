"""The cache of generated methods and regular expressions."""

import subprocess
import sys

from tests.support.person import PROJECT

SCRIPT = """
import collections, dataclasses, re, sys
from containment import compile_cache
name, compiled, parse = sys.argv[1], set(), re._parser.parse
sys.addaudithook(lambda event, arguments: event == "compile" and compiled.add("methods"))
re._parser.parse = lambda *arguments: compiled.add("patterns") or parse(*arguments)
sources = [(f"(?P<{name}>a+)(b)", 0), (f"(?P<{name}>a+)(b)", re.I), (b"(?s)a." + name.encode(), 0)]
with compile_cache.in_use():
    point = dataclasses.dataclass(frozen=True)(type("Point", (), {"__annotations__": {name: int}}))
    pair = collections.namedtuple("Pair", name)
    patterns = [re.compile(*each) for each in sources]
compile_cache.save()
print(point(1), pair(2), *sorted(compiled))
assert point(1) == point(1) != point(2) and "exec" not in vars(dataclasses)
assert patterns[1].match("Aab").groupdict() == {name: "Aa"} and not patterns[0].match("Aab")
re.purge()
compiled.clear()
assert patterns == [re.compile(*each) for each in sources] and compiled
"""


def test_all_is_compiled_once_and_a_damaged_cache_is_replaced(tmp_path):
    def compiles(name, *options):
        command = [sys.executable, *options, "-X", f"pycache_prefix={tmp_path}", "-c", SCRIPT, name]
        said = subprocess.check_output(command, env={"PYTHONPATH": PROJECT}, text=True).split()
        assert said[:2] == [f"Point({name}=1)", f"Pair({name}=2)"]
        return said[2:]

    both = ["methods", "patterns"]
    assert [compiles("x", "-B"), *map(compiles, "xxyyx")] == [both, both, [], both, [], []]
    (file,) = tmp_path.rglob("*entries*")
    for damaged in (b"", file.read_bytes()[:-9], file.read_bytes().replace(b"self", b"sElf")):
        file.write_bytes(damaged)
        assert list(map(compiles, "xx")) == [both, []]
