"""The person's tools and package registries, made to work inside.

install     the files that make up one tool, without the settings and credentials that lie beside them
manager     a program that keeps many installs under one root, and picks one through its shims
registry    where a package manager downloads from; it may be read from, and not written to
"""
