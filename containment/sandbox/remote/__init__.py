"""What the backends share that run a session on another machine: Kubernetes, and Docker over SSH.

Each run has two containers of one image, which share a volume. The "sandbox" container sees only the plan's
mounts, and its first process is the relay. The "helper" container sees the whole volume.

stream   the stdin and stdout of one command in a container, as `kubectl exec` or `docker exec` carries them
upload   the read-only files that this machine sends: containment's programs, and copies of the plan's mounts
claim    a file on this machine that names a run's containers, until they are removed
"""
