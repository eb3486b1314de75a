"""A session can be forked on every backend."""

LOOK = "cat a b.log ~/conversation; git log -1 --format=%s; test -e node_modules/gone/index.js || echo gone"


def test_a_fork_has_the_files_commits_and_home_and_outlives_its_original(person):
    person.commit({".gitignore": "node_modules/\n*.log\n", "package.json": "{}"})
    person.write({"node_modules/gone/index.js": "theirs\n"})
    work = "echo 1 > a; git add a; git commit -qm Work; echo 2 > b.log; echo 3 > ~/conversation"
    removal = "test ! -e node_modules" if "host-tools" in person.lacks else "rm -r node_modules/gone"
    person.sh(f"{work}; {removal}", "--name", "one", *person.flags)
    seen = person.inside("one", LOOK).stdout  # on Landlock, each start links the packages again
    assert seen.startswith("1\n2\n3\nWork\n")
    person.containment("fork", "one")
    person.containment("discard", "one", "--now", "--yes")
    assert person.inside("one-2", LOOK).stdout == seen
