"""The container backends: Docker, Podman and gVisor, through the Docker API.

A container's stdin and stdout are the relay's wire. The engine is told the mounts and the limits, and never
the command, the environment or a byte of the traffic to keep.

engine   the daemon or service behind an API socket
root     what a container's files start from: an empty image with the host's tools, or a named image
"""
