"""Walls without namespaces: Landlock, seccomp, and `inside.warden` for what neither can judge."""
