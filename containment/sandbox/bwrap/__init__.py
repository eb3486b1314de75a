"""The bubblewrap backend: namespaces, seccomp and Landlock, with no daemon and no root."""
