"""All that comes before a boot: finding the parts, the image, and the plan's two renderings."""

import gzip
import hashlib
import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest

from containment.directories import state_directory
from containment.policy.plan import GRANTS, Access, Limits, Mount, Plan
from containment.policy.policy import Policy
from containment.sandbox.base import Unavailable
from containment.sandbox.vm import backend
from containment.sandbox.vm.image import BootImage, find_busybox
from containment.sandbox.vm.kernel import Kernel, find_kernel
from containment.sandbox.vm.machine import KVM, Machine
from containment.sandbox.vm.sandbox import _log_tail
from tests.support.person import PROJECT

MODULES = {
    "9p.ko.xz": lzma.compress(b"\0depends=9pnet,net-fs\0"),
    "9pnet_virtio.ko.gz": gzip.compress(b"\0depends=9pnet\0"),
    "9pnet.ko": b"\0depends=\0",
    "net-fs.ko": b"\0depends=\0",
    "virtio_console.ko": b"\0depends=virtio\0",
    "unrelated.ko": b"\0depends=\0",
}
PROGRAM = b"\x7fELF \x12\0\0\0Xen\0"


def install(root, release, modules=MODULES, payload=None):
    """A kernel package in miniature."""
    payload = (payload or lzma.compress(PROGRAM)) + b"size"
    image = bytearray(1024)
    image[0x1F1], image[0x202:0x206], image[0x20F] = 1, b"HdrS", 1
    image[0x24C:0x250] = len(payload).to_bytes(4, "little")
    image[0x300 : 0x301 + len(release)] = f"{release} ".encode()
    folder = root / "lib/modules" / release
    folder.mkdir(parents=True)
    (folder / "modules.builtin").write_text("kernel/virtio.ko\nkernel/virtio_mmio.ko\n")
    for name, content in modules.items():
        (folder / name).write_bytes(content)
    (root / "boot").mkdir(exist_ok=True)
    (root / f"boot/vmlinuz-{release}").write_bytes(image + payload)
    return root / f"boot/vmlinuz-{release}"


def test_the_newest_kernel_that_will_do_is_taken(tmp_path):
    for release in ("6.9.0", "6.10.0"):
        install(tmp_path, release)
    install(tmp_path, "6.11.0-cloud", modules={"virtio_console.ko": b""})
    assert find_kernel(None, tmp_path).release == "6.10.0"
    assert find_kernel(str(tmp_path / "boot/vmlinuz-6.9.0")).release == "6.9.0"


def test_a_kernel_that_will_not_do_is_refused_with_the_reason(tmp_path):
    def refusal(named):
        with pytest.raises(Unavailable) as caught:
            find_kernel(named and str(named), tmp_path).modules()
        return str(caught.value)

    assert "linux-image-amd64" in refusal(None)
    assert "No such file" in refusal(tmp_path / "missing")
    assert "not a Linux kernel" in refusal("/bin/sh") and "not a Linux kernel" in refusal(os.devnull)
    assert "lacks 9pnet_virtio and 9p" in refusal(install(tmp_path, "1", {"virtio_console.ko": b""}))
    assert "cannot be unpacked" in refusal(install(tmp_path, "2", MODULES | {"9p.ko.xz": b"\xfd7zXZ\0junk"}))
    assert "modules of the kernel" in refusal(install(tmp_path, "3").rename(tmp_path / "alone"))


@pytest.mark.heavy
def test_a_kernel_is_fetched_when_apt_has_no_lists(person, tmp_path):
    about = "Package: {}\nVersion: 1\nArchitecture: all\nMaintainer: Nobody\nDescription: none\n"
    meta, real = about.format("linux-image-amd64"), about.format("linux-image-6.1")
    package, mirror, apt = tmp_path / "package", tmp_path / "mirror", tmp_path / "apt"
    places = f'Dir::Etc "{apt}";\nDir::State "{apt}";\nAPT::Sandbox::User "root";\n'
    sources = f"deb [trusted=yes] file:{mirror} ./\n"
    person.write({"settings": places, "sources.list": sources, "status": ""}, under=apt)
    person.write({"mirror/Packages": "", "package/DEBIAN/control": real}, under=tmp_path)
    fetch = sys.executable, PROJECT / "scripts/fetch_kernel.py", tmp_path / "fetched"
    person.environment["APT_CONFIG"] = str(apt / "settings")

    refusal = person.call(*fetch, status=1).stderr
    assert "docs/vm.md" in refusal and "Traceback" not in refusal and not fetch[-1].exists()

    install(package, "6.1")
    person.call("dpkg-deb", "--build", package, mirror / "kernel.deb")
    content = (mirror / "kernel.deb").read_bytes()
    file = f"Filename: ./kernel.deb\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
    (mirror / "Packages").write_text(f"{meta}Depends: linux-image-6.1\n{file}\n{real}{file}")
    assert find_kernel(person.call(*fetch).stdout.strip()).release == "6.1"


def test_every_missing_package_is_named_at_once(tmp_path, monkeypatch):
    (tmp_path / "busybox").symlink_to("/bin/ls")  # not linked statically
    (tmp_path / "bwrap").symlink_to("/usr/bin/bwrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable) as caught:
        backend.MicroVM(Policy(kernel=str(tmp_path / "missing")))._machine  # noqa: B018
    assert all(name in caught.value.fix for name in ("qemu-system-x86", "busybox-static", "linux-image"))


@pytest.mark.heavy
def test_the_image_holds_the_modules_in_order_and_is_built_once(as_person, tmp_path):
    kernel, busybox = Kernel.at(install(tmp_path, "6.1")), find_busybox()
    image = BootImage.of(kernel, busybox)
    listing = subprocess.check_output([busybox, "cpio", "-t", "-F", image.initramfs], text=True).split()
    modules = ["virtio_console", "9pnet", "9pnet_virtio", "net_fs", "9p"]
    assert listing == ["init", "busybox", *(f"0{n}-{name}.ko" for n, name in enumerate(modules))]
    assert image.unpacked_kernel.read_bytes() == PROGRAM

    built = image.initramfs.stat()
    assert BootImage.of(kernel, busybox).initramfs.stat().st_ino == built.st_ino
    os.utime(kernel.image, (0, 0))
    os.utime(image.folder, (0, 0))
    assert BootImage.of(kernel, busybox).initramfs.exists() and not image.folder.exists()


@pytest.mark.parametrize("payload", [b"\x02\x21\x4c\x18 lz4", gzip.compress(b"\x7fELF with no entry note")])
def test_a_kernel_that_cannot_start_unpacked_is_used_as_it_is(tmp_path, payload):
    image = install(tmp_path, "6.1", payload=payload)
    assert Kernel.at(image).unpacked() == image.read_bytes()


@pytest.mark.parametrize("works", [True, False])
@pytest.mark.heavy
def test_kvm_is_tried_once_and_a_failure_again_after_a_day(as_person, tmp_path, monkeypatch, works):
    trials = []

    async def boots(self, machine):
        trials.append(machine.has_kvm)
        return works

    monkeypatch.setattr(backend, "KVM", Path(os.devnull))
    monkeypatch.setattr(backend.MicroVM, "_boots", boots)
    policy = Policy(kernel=str(install(tmp_path, "6.1")))
    machines = [backend.MicroVM(policy)._machine for _ in range(2)]
    assert [machine.has_kvm for machine in machines] == [works, works] and trials == [True]

    os.utime(next(machines[0].image.folder.glob("kvm-*")), (0, 0))
    assert backend.MicroVM(policy)._machine.has_kvm == works
    assert len(trials) == (1 if works else 2)


@pytest.mark.parametrize("has_kvm", [True, False])
def test_the_cage_keeps_each_mounts_access_and_only_what_cannot_change_is_cached(tmp_path, has_kvm):
    lent = Mount(Path("/srv/lent"), Path("/srv/a,b c"))
    mounts = (
        lent,
        Mount(Path("/opt/tool"), Path("/opt/tool")),
        Mount(state_directory() / "tree", Path("/project")),
        Mount(Path("/srv/out"), Path("/out"), Access.WRITE),
        Mount(Path("/srv/slots"), GRANTS),
    )
    plan = Plan("box", ("true",), Path("/"), {"SECRET": "x"}, mounts=mounts, limits=Limits(1 << 30, 50, 1))
    machine = Machine(
        Path("/usr/bin/qemu"), BootImage(Kernel.at(install(tmp_path, "6.1")), tmp_path), has_kvm
    )

    jail = machine.jail(plan)
    access = {mount.source: mount.access for mount in jail.mounts}
    assert all(access[mount.source] is mount.access for mount in mounts)
    assert (KVM in access) == has_kvm == ("kvm" in jail.command)
    assert not jail.environment and "a,b" not in " ".join(jail.command)
    assert 1 << 30 < jail.limits.memory <= 2 << 30 and jail.limits.cpus == 1
    shares = [share for share, _ in machine.layout(plan, Policy(mounts=(lent,))).binds]
    assert shares == ["live", "fixed", "live", "live", "grants"]


def test_a_failed_boot_is_explained_by_what_came_before_the_panic():
    console, errors = os.pipe(), os.pipe()
    os.write(console[1], b"early " * 2000 + b"no such\r\nshare\nKernel panic - a backtrace")
    os.write(errors[1], b"qemu: a warning\n")
    said = _log_tail([console[0], errors[0]])
    assert said.endswith("early no such share qemu: a warning") and len(said) < 600
    for descriptor in (*console, *errors):
        os.close(descriptor)
