"""Finds the person's config, agents, toolchains, keys and registries."""
