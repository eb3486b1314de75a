"""The messages between a supervisor and the child process that looks up or fetches one package."""

from containment.host.packages.bundles import Bundle
from containment.inside.messages import Message, Schema


class PackageJob(Message):
    backend: str
    image: str | None


class LookUpPackage(PackageJob, method="look-up"):
    name: str
    pinned: Bundle | None  # the answer, if it is for this system


class FetchBundle(PackageJob, method="fetch"):
    bundle: Bundle


class SourceQuestion(Message, method="may-contact"):
    host: str
    port: int


class SourceAnswer(Message, method="answer"):
    refusal: str
    is_allowed: bool = False  # which an image's source must be
    is_vouched: bool = False  # the person has named this very host, so it may lie at a private address


class BundleReady(Message, method="ready"):
    bundle: Bundle


class PackageFailure(Message, method="failure"):
    cause: str
    fix: str


TO_PACKAGE_PROGRAM = Schema(1, LookUpPackage, FetchBundle, SourceAnswer)
FROM_PACKAGE_PROGRAM = Schema(1, SourceQuestion, BundleReady, PackageFailure)
