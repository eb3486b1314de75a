"""Makes the system's usual places for certificates lead to what the session trusts."""

from containment.host.provisions import Provisions
from containment.policy.policy import Policy

# Each names a bundle in PEM. They also reach the clients that bring a bundle of their own.
CA_VARIABLES = """
    SSL_CERT_FILE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT
    CARGO_HTTP_CAINFO DENO_CERT AWS_CA_BUNDLE NIX_SSL_CERT_FILE PERL_LWP_SSL_CA_FILE HTTPLIB2_CA_CERTS
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HEX_CACERTS_PATH
""".split()  # noqa: SIM905


def provide_certificates(policy: Policy) -> Provisions:
    return Provisions()
