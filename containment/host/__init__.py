"""Finds what a session needs from the person's machine: settings, agents, toolchains, keys and registries.

survey      one read-only search of the host, for one command
provisions  what a survey found to hand in: mounts, variables, files, credentials and rules
override    a generated file or folder that is mounted over the host's own, inside
"""
