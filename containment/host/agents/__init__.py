"""Finds the person's coding agent, and copies its set-up into a sandbox without the secrets.

profile      a TOML file that describes one agent: its settings files, logins, folders and hosts
set-up       the person's settings, instructions, skills and plugins for that agent
provider     a service that takes a key: a model's API, an MCP server or a forge
broker       to keep a key on the host and put a placeholder inside; the gateway swaps them
hand in      to put a real secret inside, which only the person does, with --env or --mount
own          the person's, and so trusted; not a project's, an agent's or a third party's
reference    a word in the set-up that names another file

Start at `setup.AgentSetup`. Its keys come from `key_broker`, and its files from `agent_folders`.
"""

from containment.host.agents.catalog import installed
from containment.host.agents.installation import Installation, installation_for
from containment.host.agents.resume import wants_resume

__all__ = ["Installation", "installation_for", "installed", "wants_resume"]
