"""Finds the person's agent, and brings its set-up along without its secrets."""

from containment.host.agents.catalog import installed
from containment.host.agents.installation import Installation, installation_for
from containment.host.agents.resume import wants_resume

__all__ = ["Installation", "installation_for", "installed", "wants_resume"]
