"""Run a real one-node Kubernetes until stdin ends or SIGTERM comes. It needs root and cgroup v1.

python scripts/cluster.py TOOLS FOLDER      TOOLS is .tools; FOLDER must be empty, and is removed at the end

Once the cluster is ready, this prints a line, and FOLDER/ready holds a process in the cluster's namespaces.
In that network, FOLDER/admin is a kubeconfig. The user `person` may do nothing until a role is bound to it.

A kubelet changes kernel settings and takes over the cgroup tree. So the node gets namespaces and cgroups of
its own, and sees this machine's files and settings read-only, without /tmp and the home folders.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

NODE, NODE_ADDRESS = "node", "10.88.0.1"
_STATE, _TOOLS = Path("/run/cluster"), Path("/run/tools")  # FOLDER and TOOLS, as the node sees them
_NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--kill-child", "--mount-proc")
# A kubelet writes these unless it finds them so. It is shown plain files.
_KERNEL_SETTINGS = {
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}
_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/workbench:latest"
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{_STATE}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {{ runtime_type = "io.containerd.runc.v2" }}
runsc = {{ runtime_type = "io.containerd.runc.v2", options = {{ BinaryName = "{_STATE}/runsc" }} }}
"""
# Debian has no containerd shim for gVisor. Without the annotation that makes a container part of a pod, each
# gets a gVisor of its own, as under Docker, and they share the pod's network through this kernel's sockets.
_RUNSC = f"""#!/bin/sh
for word; do
    [ "$last" != --bundle ] || sed -i 's/io.kubernetes.cri.container-type/unused/' "$word/config.json"
    last=$word
done
set -- {_TOOLS}/runsc/usr/bin/runsc --network=host "$@"
case " $* " in
    *" kill "*) "$@" || true ;;  # it fails on a sandbox that has ended, and the pod would never go
    *) exec "$@" ;;
esac
"""
_POD_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods",
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "clusterDNS": ["10.89.0.10"],  # nothing answers there
    "evictionHard": {"memory.available": "100Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/volume-plugins",
}
_API_SERVER = f"""
    kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={NODE_ADDRESS} --cert-dir=.
    --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.89.0.0/24
    --service-account-issuer=tests --service-account-key-file=key --service-account-signing-key-file=key
    --kubelet-preferred-address-types=InternalIP --disable-admission-plugins=TaintNodesByCondition
    --watch-cache=false --feature-gates=SizeBasedListCostEstimate=false
"""
# Only those that pods need, since each costs time while idle.
_CONTROLLERS = """
    kube-controller-manager --kubeconfig=admin --leader-elect=false --secure-port=0
    --root-ca-file=apiserver.crt --controllers=namespace,resourcequota,serviceaccount,root-ca-cert-publisher
"""
_GVISOR = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "gvisor"},
    "handler": "runsc",
}


def own_cgroups() -> dict[str, Path]:
    """This process's folder in each cgroup v1 hierarchy, by the hierarchy's controllers."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: Path("/sys/fs/cgroup", controllers.removeprefix("name="), path.lstrip("/"))
        for _, controllers, path in entries
        if controllers
    }


def run(command: str) -> None:
    subprocess.run(shlex.split(command), check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)


def supervise(tools: Path, folder: Path) -> int:
    """Start the node in new cgroups and namespaces, and remove its cgroups and files when it has ended."""
    groups = {controllers: own / f"cluster-{os.getpid()}" for controllers, own in own_cgroups().items()}
    if os.getuid() or "memory" not in groups:
        sys.exit("The test cluster needs root, and a machine with cgroup v1.")
    if any(folder.iterdir()):
        sys.exit(f"{folder} is not empty. Give the cluster a new folder.")

    def join_groups() -> None:
        for group in groups.values():
            (group / "cgroup.procs").write_text("0")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    node = None
    try:
        for group in groups.values():
            group.mkdir()
        for name in ("cpuset.cpus", "cpuset.mems") if "cpuset" in groups else ():
            (groups["cpuset"] / name).write_text((groups["cpuset"].parent / name).read_text())
        again = (sys.executable, os.path.abspath(__file__), str(tools), str(folder), "as-node")
        node = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *_NAMESPACES, "tini", "--", *again],
            env={"PATH": f"{_TOOLS}/kubernetes/bin:/usr/sbin:/usr/bin", "HOME": str(_STATE)},
            cwd="/",
            stdout=subprocess.PIPE,
            preexec_fn=join_groups,
        )
        assert node.stdout
        if node.stdout.readline():
            (folder / "ready").write_text(str(node.pid))
            print("ready", flush=True)
        return node.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if node:
            node.kill()
            node.wait()
        remove_cgroups(list(groups.values()))
        shutil.rmtree(folder)


def remove_cgroups(groups: list[Path]) -> None:
    """A cgroup can go only once its last process has."""
    deadline = time.monotonic() + 60
    while (left := [group for group in groups if group.exists()]) and time.monotonic() < deadline:
        for group in left:
            for inner, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(inner)
        time.sleep(0.1)


def isolate(tools: Path, folder: Path) -> None:
    assert os.getppid() == 1 and os.getpid() < 10, "this is not a new pid namespace"
    hierarchies = own_cgroups()
    run("mount -t tmpfs run /run")
    for source, target in ((folder, _STATE), (tools, _TOOLS)):
        run(f"mount --mkdir --bind {shlex.quote(str(source))} {target}")
    os.chdir(_STATE)
    Path("lib").mkdir(mode=0o700)
    run("mount --bind lib /var/lib")
    for hidden in ("/tmp", "/var/tmp", "/var/log", "/home", "/root"):
        run(f"mount -t tmpfs empty {hidden}")
    run("mount -t sysfs sys /sys")
    run("mount -t tmpfs cgroups /sys/fs/cgroup")
    for controllers, place in hierarchies.items():
        run(f"mount --mkdir -t cgroup -o {controllers.replace('name=', 'none,name=')} cgroup {place}")
    for settings in Path("/proc/sys").iterdir():
        if settings.name != "net":  # which is the namespace's own
            run(f"mount --bind -o ro {settings} {settings}")
    for name, value in _KERNEL_SETTINGS.items():
        shown = Path("/run", name.replace("/", "."))
        shown.write_text(f"{value}\n")
        run(f"mount --bind {shown} /proc/sys/{name}")
    for place in ("/", "/sys", _TOOLS):
        run(f"mount -o remount,bind,ro {place}")
    run("mount --make-rshared /")
    run(f"hostname {NODE}")
    run("ip link add pods address 02:00:00:00:00:01 type bridge")  # or it changes as pods come and go
    run(f"ip address add {NODE_ADDRESS}/16 dev pods")
    for link in ("lo", "pods"):
        run(f"ip link set {link} up")


def configure() -> None:
    admin, person = secrets.token_hex(16), secrets.token_hex(16)
    server = {"server": f"https://{NODE_ADDRESS}:6443", "certificate-authority": "apiserver.crt"}
    kubeconfig = {
        "clusters": [{"name": "tests", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": admin}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "admin"}}],
        "current-context": "tests",
    }
    files = {
        "tokens": f"{admin},admin,admin,system:masters\n{person},person,person\n",
        "admin": json.dumps(kubeconfig),
        "containerd.toml": _CONTAINERD,
        "runsc": _RUNSC,
        "cni/pods.conflist": json.dumps(_POD_NETWORK),
        "kubelet.json": json.dumps(_KUBELET),
        "gvisor.json": json.dumps(_GVISOR),
    }
    Path("cni").mkdir()
    for name, content in files.items():
        Path(name).write_text(content)
    Path("runsc").chmod(0o755)
    run("openssl ecparam -name prime256v1 -genkey -noout -out key")


def serve() -> None:
    """Start the cluster's programs, and return when stdin ends, which ends them with the namespace."""
    programs: dict[Path, subprocess.Popen[bytes]] = {}

    def start(command: str) -> None:
        log = Path(f"{command.split()[0]}.log")
        with log.open("w") as output:
            programs[log] = subprocess.Popen(
                command.split(), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def retry(command: str) -> None:
        deadline = time.monotonic() + 300
        while (tried := subprocess.run(command.split(), capture_output=True, text=True)).returncode:
            ended = [log for log, program in programs.items() if program.poll() is not None]
            if ended or time.monotonic() > deadline:
                tails = (f"{log}:\n{log.read_text()[-1500:]}" for log in ended or programs)
                sys.exit("\n".join([f"The cluster did not start: {command}", tried.stderr, *tails]))
            time.sleep(0.5)

    kubectl = "kubectl --kubeconfig=admin --request-timeout=10s"
    start("containerd --config containerd.toml")
    start("etcd --data-dir etcd --unsafe-no-fsync")
    start(_API_SERVER)
    retry(f"ctr --namespace k8s.io images import {_TOOLS}/image.tar")
    retry(f"{kubectl} get --raw /readyz")
    start(_CONTROLLERS)
    start("kube-scheduler --kubeconfig=admin --leader-elect=false --secure-port=0")
    start(f"kubelet --kubeconfig=admin --config=kubelet.json --node-ip={NODE_ADDRESS}")
    retry(f"{kubectl} apply --validate=false --filename gvisor.json")
    retry(f"{kubectl} wait --for=condition=Ready --timeout=5s node/{NODE}")
    retry(f"{kubectl} get serviceaccount default")
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    places = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    if sys.argv[3:] != ["as-node"]:
        sys.exit(supervise(*places))
    isolate(*places)
    configure()
    serve()
