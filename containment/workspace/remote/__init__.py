"""Keeps a session's files on another machine while it runs there, and brings them back.

away       the worktree on this machine is out of date, and must not be scanned, until the files are back
inventory  the list of an area's files that travel: not caches, and not what the last checkpoint has
parcel     some of those files, or the parts of them that have changed, compressed
stray      a file in the worktree here that the last checkpoint lacks, and that would count as new work
"""
