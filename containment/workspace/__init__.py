"""The agent's files: where they come from, how they are saved, and how they reach the person.

checkout    the person's folder and repository. Only a merge writes there.
store       a session's bare repository, which the agent never sees
base        the tree of what the person saw; a merge or a sync advances it
checkpoint  the tree of the agent's files at some moment, with its branches and stashes
history     the commits that are lent to the agent, read-only
helper      the confined process that alone touches what the agent can write

Trees in the store hold files as they lie on disk. Line endings and filters come into play only when a commit
is made in the checkout, by the person's own settings.
"""
