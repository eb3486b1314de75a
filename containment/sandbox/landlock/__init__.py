"""The backend that needs no namespaces: Landlock, seccomp, and `inside.syscall_proxy` for the rest."""
