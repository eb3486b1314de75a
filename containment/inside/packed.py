"""Runs a program from one file that holds all its modules. Under gVisor that saves 100 ms of a 650 ms start.

python -I -S packed.py make PROGRAM…              writes such a file, for this very Python, to stdout
python -I -S packed.py FILE PROGRAM [ARGUMENTS…]  what the file lacks is imported as usual
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec  # built in, unlike `importlib`: nothing here can use the pack

Modules = dict[str, tuple[str, bytes]]  # by name: the source's path, and the code


class _Importer:
    """Finds and loads the packed modules, as an entry of `sys.meta_path`."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        if self._modules[name][0].endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.join(top, *name.split(".")) for top in sys.path]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        exec(marshal.loads(self._modules[vars(module)["__name__"]][1]), vars(module))


def _make(programs: list[str]) -> int:
    for program in programs:
        __import__(f"inside.{program}")
    os.get_exec_path()  # it imports `warnings`, as every start of a command does
    modules: Modules = {}
    for name, module in list(sys.modules.items()):
        loader = getattr(module, "__loader__", None)  # typing lists classes among the modules
        if (path := getattr(loader, "path", "")).endswith(".py") and module.__name__ == name:
            modules[name] = path, marshal.dumps(loader.get_code(name))  # type: ignore[union-attr]
    marshal.dump(modules, sys.stdout.buffer)
    return 0


def main(arguments: list[str]) -> int:
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    if arguments[0] == "make":
        return _make(arguments[1:])
    with open(arguments[0], "rb", buffering=0) as file:
        sys.meta_path.insert(0, _Importer(marshal.loads(file.read())))
    status: int = __import__(f"inside.{arguments[1]}", fromlist=["main"]).main(arguments[2:])
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
