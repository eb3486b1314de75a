"""The review screen: one checkpoint's changes, and the way from there to a merge.

work    what is under review: a checkpoint, its flags, and the part of it that is accepted
page    what the right side shows: a file's diff, a commit, or the session's connections
part    one hunk on a page
place   a row of a page, and one of the lines that the row wraps into
"""
