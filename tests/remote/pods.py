"""What the tests of the Kubernetes backend share."""

import json
import re
from pathlib import Path

import yaml

from containment.policy.plan import Limits, Plan
from containment.policy.policy import ClusterSettings
from containment.sandbox.kubernetes.kubectl import Kubectl
from containment.sandbox.kubernetes.pod import Pod
from containment.sandbox.remote.layout import lay_out
from tests.support.person import IMAGE, PROJECT, eventually

_SMALL = Limits(memory=256 << 20)


def from_manual(kind):
    blocks = re.findall(r"```yaml\n(.*?)```", (PROJECT / "docs/kubernetes.md").read_text(), re.S)
    return next(it for it in map(yaml.safe_load, blocks) if it["kind"] == kind)


def give_role(person, without=" "):
    """Leave the person only the manual's Role, less one permission such as "get pods"."""
    role, (verb, resource) = from_manual("Role"), without.split(" ")
    for rule in role["rules"]:
        rule["verbs"] = [it for it in rule["verbs"] if (it, rule["resources"]) != (verb, [resource])]
    person.namespace.kubectl("delete", "rolebinding", "person")
    person.namespace.apply(role)
    person.namespace.kubectl("create", "rolebinding", "least", "--role=containment", "--user=person")
    eventually(lambda: not person.call("kubectl", "auth", "can-i", "list", "events", status=None).returncode)


def edit_kubeconfig(person, section, **changes):
    config = json.loads(person.kubeconfig.read_text())
    config[section][0] |= changes
    person.kubeconfig.write_text(json.dumps(config))


def small_layout(limits=_SMALL, **plan):
    return lay_out(Plan("test", (), Path("/"), {}, limits=limits, image=IMAGE, **plan), 600)


def new_pod(person, monkeypatch, runtime_class=None):
    """One that this process makes, as the person."""
    for name in ("KUBECONFIG", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, person.environment[name])
    return Pod.new(Kubectl.configured(ClusterSettings()), "test", runtime_class)
