"""Makes the person's development tools and package registries work inside a sandbox.

install     the files that make up one tool, without the settings and credentials that lie beside them
manager     a version manager: it keeps many installs under one root, and picks one through its shims
registry    where a package manager downloads from; it may be read from, and not written to
cache       a folder of downloads that all the person's projects share
withheld    a tool's file that stays out because it holds a secret

Start at `provide.provide_toolchains`. Each package manager has a module, which adds to a `ToolContext`.
"""
