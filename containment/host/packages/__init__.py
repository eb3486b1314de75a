"""From a system package's name to a folder of its files, with the person's own apt or dnf.

An *archive* is one .deb or .rpm file. A *bundle* is a package with all that it needs and the system lacks, at
exact versions. A *layer* is a bundle's files, unpacked in the cache. The *system* is this machine, or the
session's image. A *source* is a repository that the system's package manager is set to use.

A supervisor imports only `bundles`, `cache`, `messages` and `stand_ins`. The rest runs in a child process.
"""
