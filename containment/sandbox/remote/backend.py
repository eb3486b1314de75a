"""The base of the remote backends: it starts a run's containers, uploads to them, and connects."""

import contextlib
import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from threading import Event, Thread

from containment.errors import ContainmentError
from containment.host import system
from containment.policy.backends import REMOTE, Capabilities
from containment.policy.plan import Access, Plan
from containment.sandbox.base import Backend, Creating, Helper, Sandbox, Strength, TerminalSize
from containment.sandbox.choice import local_backend
from containment.sandbox.images import for_image
from containment.sandbox.remote.claims import RemoteClaim
from containment.sandbox.remote.containers import RemoteContainers
from containment.sandbox.remote.layout import RemoteLayout, lay_out
from containment.sandbox.remote.storage import RemoteStorage
from containment.sandbox.remote.upload import ImageFacts, Upload, large_copies
from containment.text import plain

_TRIAL_TIMEOUT = 60  # seconds after which a trial's containers end by themselves
REMOTE_LACKS = Strength(
    (),
    (
        "no path grants and no packages",
        "a --mount is a read-only copy",
        "your dependency folders stay on this machine",
    ),
)


class RemoteBackend(Backend):
    """A subclass checks that the other machine will do, and names the containers."""

    has_network: bool  # whether its containers have more than a loopback
    _found_local: Backend | None = None
    _large: Sequence[str] = ()

    @property
    def capabilities(self) -> Capabilities:
        return REMOTE

    @abstractmethod
    def new_containers(self, session: str) -> RemoteContainers:
        """Name a new run's containers, without making them."""

    @abstractmethod
    def isolation(self) -> Strength:
        """What the containers themselves enforce, with the limits that they keep."""

    def try_image(self) -> None:
        """Start containers and upload nothing to them, to see that the image has what is needed."""
        plan = Plan("doctor", (), Path("/"), {}, limits=self.policy.limits, image=self.policy.image)
        layout = lay_out(plan, _TRIAL_TIMEOUT)
        claim = RemoteClaim.make(self.new_containers(plan.name), plan.name)
        try:
            claim.containers.start_helper_container(layout)
            (upload := Upload(claim.containers, layout.image)).add_plan(plan, layout)
            upload.finish()
        finally:
            with contextlib.suppress(ContainmentError):  # it would hide the first error; `prune` finds them
                claim.remove_containers()

    def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Creating:
        _check_mounts(plan)
        layout = lay_out(plan, self.policy.reconnect_timeout)
        self._large = large_copies(plan, layout)
        claim = RemoteClaim.make(self.new_containers(plan.name), plan.name)
        self.progress(f"Starting {claim.containers.where}")
        uploaded: Future[tuple[Plan, ImageFacts]] = Future()
        uploaded.set_running_or_notify_cancel()  # a start that is given up must not cancel it
        may_upload = Event()

        def start() -> None:
            try:
                claim.containers.start_helper_container(layout)
                may_upload.wait()
                uploaded.set_result(self._upload(claim.containers, layout, plan))
            except Exception as error:
                uploaded.set_exception(error)

        Thread(target=start, daemon=True).start()
        self.storage = RemoteStorage(claim, uploaded.result, layout.points)
        return self._finish_creating(claim.containers, layout, size, may_upload, uploaded)

    def _upload(
        self, containers: RemoteContainers, layout: RemoteLayout, plan: Plan
    ) -> tuple[Plan, ImageFacts]:
        upload = Upload(containers, layout.image)
        plan = for_image(plan, [upload.facts.python], upload.facts.environment, self.policy.setup)
        plan = _for_uid(plan, layout.uid)
        if self.has_network:
            plan = _with_dns_over_tcp(plan)
        if self._large:
            self.progress(f"Copying {'; '.join(self._large)}")
        upload.add_plan(plan, layout)
        upload.finish()
        return plan, upload.facts

    async def _finish_creating(
        self,
        containers: RemoteContainers,
        layout: RemoteLayout,
        size: TerminalSize | None,
        may_upload: Event,
        uploaded: Future[tuple[Plan, ImageFacts]],
    ) -> Sandbox:
        may_upload.set()  # the session has written its certificates by now
        # These load while the containers start.
        import asyncio

        from containment.sandbox.remote.sandbox import connect

        await asyncio.to_thread(self._local)  # the end of the run needs it, so a lack stops the start
        plan, facts = await asyncio.wrap_future(uploaded)
        await asyncio.to_thread(containers.start_sandbox_container, layout)
        sandbox = await connect(containers, layout, facts, plan, size, has_network=self.has_network)
        sandbox.strength = self.isolation() + sandbox.strength + REMOTE_LACKS
        sandbox.shares_sockets = False
        sandbox.notices += tuple(
            f"Each start copies {it}. In the image it would cost no time." for it in self._large
        )
        return sandbox

    def confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        """Start a helper on this machine, for the copy of the session's files that is kept here."""
        return self._local().confine(program, readable=readable, writable=writable)

    def _local(self) -> Backend:
        self._found_local = self._found_local or local_backend()
        return self._found_local


def _check_mounts(plan: Plan) -> None:
    for mount in plan.mounts:
        if not mount.area and mount.access is not Access.READ:
            raise ContainmentError(
                f"{plain(str(mount.source))} cannot be mounted for writing on another machine.",
                "Without :rw, it is sent as a read-only copy. Or use a backend on this machine.",
            )
        if not (mount.area or mount.source.is_dir() or mount.source.is_file()):
            raise ContainmentError(
                f"{plain(str(mount.source))} is no file or folder, so it cannot be sent to another machine.",
                "For a server on this machine, use --grant host-port=PORT.",
            )


def _with_dns_over_tcp(plan: Plan) -> Plan:
    """Tell programs to ask for names over TCP, since the wall lets no UDP socket be made."""
    settings = Path("/etc/resolv.conf")
    return dataclasses.replace(
        plan, files={**plan.files, settings: plan.files[settings] + b"options use-vc\n"}
    )


def _for_uid(plan: Plan, uid: int) -> Plan:
    """Make the user in /etc/passwd the containers', who is never root."""
    identity = system.identity_files((uid, uid))
    names = dict.fromkeys(("USER", "LOGNAME"), system.user_name(uid))
    unchanged = {name: new for name, new in names.items() if plan.environment[name] == system.user_name()}
    return dataclasses.replace(
        plan, files={**plan.files, **identity}, environment={**plan.environment, **unchanged}
    )
