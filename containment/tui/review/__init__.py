"""The review screen: it shows one checkpoint's changes, and leads from there to a merge.

work    what is under review: a checkpoint, its flags, and which of its changes are accepted
page    what the right side shows: a file's diff, a commit, or the session's connections
part    one hunk on a page (a `HunkBlock`)
place   a row of a page, and one of the lines that the row wraps into
"""
