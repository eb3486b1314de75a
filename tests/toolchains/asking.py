"""What a session started by the person would get."""

import contextlib
import os
import shlex
from unittest import mock

from containment.host.config import load_policy
from containment.session.planning import survey_host
from containment.workspace.checkout import Checkout


def surveyed(person, env=None, **flags):
    variables = mock.patch.dict(os.environ, person.environment | (env or {}), clear=True)
    with variables, contextlib.chdir(person.repository):
        policy = load_policy(person.repository, flags)[0]
        return survey_host(policy, ["true"], Checkout.find(person.repository), resuming=False).provisions


def left_out(person, env=None, **flags):
    return {entry.what: entry for entry in surveyed(person, env, **flags).left_out}


def let_in(person, entry):
    """Type the command that is offered."""
    person.containment(*shlex.split(entry.command)[1:])
