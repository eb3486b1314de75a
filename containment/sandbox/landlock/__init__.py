"""Walls without namespaces: Landlock, seccomp, and `inside.syscall_proxy` for what neither can judge."""
