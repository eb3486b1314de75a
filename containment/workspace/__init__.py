"""Gives the agent a copy of the project, saves its work, and merges that into the person's repository.

checkout     the person's folder and repository. Only a merge writes there.
worktree     the agent's copy of the files. Its `.git` is the session's "private git" directory.
store        a session's bare repository, which the agent never sees
helper       the confined process that alone touches what the agent can write
base         the tree of the person's files at the start; a merge or a sync advances it
checkpoint   the tree of the agent's files at some moment, with its branches and stashes
thinning     dropping old versions of a file that keeps changing from the checkpoints, to save space
unsaved      made by the agent but in no checkpoint, as ignored files are
lent         the person's commits and refs that the agent can read
sync         a merge the other way: the person's newer work into the worktree
round        one of several merges of a session to the same branch
hidden       kept from the agent as a likely secret, unless the `reveal` setting names it
carried      ignored by git, and copied in because `carry` or `reveal` names it. It never merges.
injected     written in at every start, as the agent's local settings are. It never merges.
entry        a file's git mode and blob id. A "listing" has one for each path; "edits" change a listing.

Trees in the store hold files as they lie on disk. Line endings and filters apply only when a commit is made
in the checkout, by the person's own settings.
"""
