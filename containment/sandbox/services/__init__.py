"""Runs a project's Compose services on the person's Docker or Podman, whatever the session's backend.

runner   the supervisor's view of the services. It holds no engine client
driver   the child process that talks to the engine, for as long as a service runs
holder   a container of ours that owns a service's network and process namespaces; the service ends with it
keeper   a container of ours that restores, measures and saves one volume
"""
