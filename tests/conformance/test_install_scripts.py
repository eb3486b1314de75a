"""An install script is read, and runs after a yes, on every backend."""

import json
import shlex

from tests.support.box import Box


def test_a_script_runs_only_while_it_is_granted(person):
    manifest = json.dumps({"name": "alpha", "version": "1.0.0", "scripts": {"install": "echo built > ~/ran"}})
    person.commit({".containment.toml": "install_scripts = false"})
    box = Box(person, *person.flags)
    box.ok(f"mkdir -p node_modules/alpha; echo {shlex.quote(manifest)} > node_modules/alpha/package.json")
    box.send("containment request install-script alpha@1.0.0 && cat ~/ran")
    request = box.request()
    assert "  | echo built > ~/ran" in request["contents"]
    assert not (person.state / "sessions/box/home/ran").exists()
    box.host("approve", request["id"])
    assert box.receive().text.endswith("has run.\nbuilt")
    box.host("revoke", person.json("grants", "box")[0]["id"])
    assert box.ok('cd "$CONTAINMENT_GRANTS/install-scripts" && echo *') == "*"
