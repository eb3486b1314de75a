import json
import tarfile

import pytest

from containment.sandbox.containers.engine import Engine
from tests.containers import images
from tests.support.box import Box
from tests.support.terminal import Terminal

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@pytest.mark.parametrize("backend", ["docker", "podman", "gvisor"])
def test_any_image_runs_even_without_python(person, use, backend):
    use(backend)
    box = Box(person, *person.flags, "--ask", "--image", images.give(person.engine, images.TINY))
    box.fails("command -v python3 git")
    assert box.ok("echo $FROM_IMAGE") == "yes" and "/opt/tools" in box.ok("echo $PATH")
    box.ok("echo > /tmp/a")
    assert "Read-only" in box.fails("echo > /data/a") and not person.engine.api.volumes()["Volumes"]
    box.send("containment request net example.test && echo new > made")
    box.host("approve", box.request()["id"], "--for", "1m")
    assert box.receive().status == 0
    assert "+new" in box.host("diff").stdout


def test_an_image_that_is_missing_or_foreign_is_named(person, use):
    use("docker")
    for image, words in {
        "absent:1": "docker pull absent:1",
        images.give_foreign(person.engine): "is for linux/s390x",
        "a/../../info?": "not an image's name",
    }.items():
        assert words in person.sh("true", *person.flags, "--image", image, status=125).stderr
    assert person.json("ls") == [] and person.engine.containers() == []


def test_setup_fills_the_dependency_folders_and_tools_are_saved(person, use):
    use("docker")
    flags = [*person.flags, "--image", images.give(person.engine, images.TINY)]
    person.commit({".gitignore": "node_modules\n"})
    person.write({"node_modules/the-hosts": ""})
    setup = 'setup = ["sh", "-c", "mkdir -p node_modules; echo filled > node_modules/a; echo busy"]'
    person.write({"config.toml": setup}, under=person.config)
    install = "mkdir -p ~/.local/bin; cd ~/.local/bin; echo '#!/bin/sh\necho saved' > tool; chmod +x tool"
    result = person.sh(
        f"cat node_modules/*; echo node_modules/*; {install}", *flags, "--name", "box", "--env", "A=1"
    )
    assert result.stdout == "filled\nnode_modules/a\n" and "busy" in result.stderr

    person.containment("save-tools", "box")
    assert person.sh('tool; echo "[$A]"', *flags).stdout == "saved\n[]\n"

    person.write({"config.toml": 'setup = ["sh", "-c", "exit 3"]'}, under=person.config)
    result = person.sh("echo ran", *flags, status=125)
    assert result.stdout == "" and "status 3" in result.stderr


@pytest.fixture
def base(person, use, tmp_path):
    """A base image that holds the archive of an agent, and a profile that installs it from there."""
    use("docker")
    person.write({"made-up": "#!/bin/sh\necho agent ran"}, under=tmp_path)
    person.write(
        {"context/Dockerfile": f"FROM {images.give(person.engine, images.BASE)}\nCOPY . /"}, tmp_path
    )
    with tarfile.open(tmp_path / "context/agent", "w") as tar:
        tar.add(tmp_path / "made-up", "made-up")
    person.call("docker", "build", "-t", "with-archive", tmp_path / "context")
    person.write({"profiles/made-up.toml": '[install]\narchive = "file:///agent"'}, under=person.config)
    return "with-archive"


def test_a_built_image_serves_an_engine_in_a_virtual_machine(person, base, as_person):
    assert "No profile" in person.containment("image", "build", "unknown", status=125).stderr
    failed = person.containment(
        "image", "build", "--base", images.give(person.engine, images.TINY), status=125
    )
    assert "no python3 or no git" in failed.stderr

    assert "agent ran" in person.containment("image", "build", "made-up", "--base", base).stderr
    listed = {each["name"]: each["agents"] for each in person.json("image", "ls")}
    assert listed["localhost/containment:latest"] == ["made-up"]

    # From here on the engine is believed to be what Docker Desktop is: nothing of the host's runs in it.
    engine = Engine("docker", person.engine.address)
    engine.facts = engine.facts._replace(shares_host=False)
    engine.remember_success("none", [])
    assert "virtual machine" in person.sh("true", *person.flags, status=125).stderr
    box = Box(person, *person.flags, "--image", "localhost/containment")
    assert box.ok("made-up | cat > made; cat made") == "agent ran"
    box.fails("test -e /run/containment/host")
    assert "+agent ran" in box.host("diff").stdout


def test_a_devcontainers_image_is_offered_once(person, base):
    person.commit({".devcontainer/devcontainer.json": f"// a comment\n{json.dumps({'image': base})}"})
    with Terminal(person, "run", *person.flags, "--", "made-up") as terminal:
        terminal.wait_for("devcontainer names the image with-archive")
        terminal.type("y\r")
        assert terminal.wait_for_exit() == 0
    with Terminal(person, "run", *person.flags, "--", "made-up") as terminal:
        terminal.wait_for("agent ran")
