"""The code that a supervisor needs only once its command runs. It is imported a second after the start.

From then on it loads nothing, so an upgrade cannot mix two versions in it; until then `code_snapshot` sees
to that. Importing these before the command starts would add 40 ms to a 320 ms run.
"""

# ruff: noqa: F401

import cryptography.hazmat.primitives.serialization
import idna

import containment.gateway.client
import containment.gateway.dialer
import containment.gateway.dns
import containment.sandbox.pexpect_adapter
import containment.session.hatches.on_demand
import containment.session.hatches.path_warnings
import containment.session.mirror_keeper
import containment.workspace.review
