"""The container backends: Docker, Podman and gVisor, through the Docker API.

A container's stdin and stdout carry the relay's protocol. The engine is told the mounts and the limits, but
not the command or the environment, and it logs none of the traffic.

engine   the daemon or service behind an API socket
root     what a container's files start from: an empty image with the host's tools, or a named image
claim    a locked file that marks a container as in use
"""
