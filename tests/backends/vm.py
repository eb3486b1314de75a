from tests.backends import Case
from tests.support.person import TOOLS


def kernel():
    found = max(TOOLS.glob("kernel/boot/vmlinuz-*"), default=None)
    assert found, f"There is no guest kernel. Run: python scripts/fetch_kernel.py {TOOLS / 'kernel'}"
    return found


def equip(person, cache):
    """People who share `cache` build the image, and try KVM, once between them."""
    person.write({"config.toml": f'kernel = "{kernel()}"\n'}, under=person.config)
    cache.mkdir(exist_ok=True)
    link = person.home / ".cache/containment/vm"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(cache)


def prepare(person, request):
    own = request.getfixturevalue("tmp_path_factory").getbasetemp()
    is_worker = hasattr(request.config, "workerinput")
    equip(person, (own.parent if is_worker else own) / "vm-cache")


CASES = [Case("vm", prepare, heavy=True, lacks={"host-processes": "they are the guest kernel's"})]
