"""The keys of a service that are refused, with why and what to do instead, and those that have no effect."""

UNKNOWN_KEY = "This key is not supported. Correct or remove it."

_REFUSED = {
    "privileged": "It would give the service the host's root. Remove it.",
    "cap_add": "A service gets no added capability. Remove it.",
    "security_opt": "It would change the container's confinement. Remove it.",
    "sysctls": "It would change settings of the kernel. Remove it.",
    "group_add": "It would add groups that open the host's devices. Remove it, or set `user`.",
    "devices device_cgroup_rules gpus": "It would give the service devices of the host. Remove it.",
    "network_mode": "It would join another network, such as the host's. Remove it, and list `ports`.",
    "pid ipc uts userns_mode cgroup": "It would share a namespace with the host or a container. Remove it.",
    "cgroup_parent oom_kill_disable oom_score_adj storage_opt": "It would lift a limit. Remove it.",
    "runtime isolation": "It would choose how the container is confined. Remove it.",
    "volumes_from": "It would take another container's mounts. Name one volume in both services.",
    "volume_driver": "A volume's driver can mount the host's folders. Remove it.",
    "external_links": "It would reach a container outside the session. Use `depends_on`.",
    "use_api_socket": "It would give the service the engine's socket. Remove it.",
    "build": "A build reads the host's files and has a network. Remove it, and name an `image`.",
    "extends": "It can read a file of the host. Use a YAML anchor, or copy the keys.",
    "env_file": "It would read a file of the host. Write the values under `environment`.",
    "label_file credential_spec": "It would read a file of the host. Remove it.",
    "secrets": "A secret comes from the host's files or environment. Use a made-up value in `environment`.",
    "provider models": "It would run a program on the host. Remove it, and name an `image`.",
    "post_start pre_stop": "A hook can run with privileges. Use a second service that depends on this one.",
}
REFUSED_KEYS = {key: why for keys, why in _REFUSED.items() for key in keys.split()}

# Values of refused keys that ask for what every service gets anyway.
HARMLESS_VALUES = {
    "network_mode": ("bridge", "default"),
    "ipc": ("private",),
    "cgroup": ("private",),
    "security_opt": ("no-new-privileges", "no-new-privileges:true", "no-new-privileges=true"),
}

IGNORED_KEYS = """
    annotations attach blkio_config cap_drop cpu_count cpu_percent cpu_period cpu_quota cpu_rt_period
    cpu_rt_runtime cpu_shares cpus cpuset develop dns dns_opt dns_search domainname extra_hosts init labels
    logging mac_address mem_reservation mem_swappiness memswap_limit pids_limit platform profiles pull_policy
    restart scale stdin_open stop_grace_period tty ulimits
""".split()  # noqa: SIM905
