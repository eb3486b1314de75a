"""Escape hatches: the agent requests access, the person decides, and the grant ends at its deadline.

proposal     exactly what an approval would open, checked against the host, with its warnings
request      a proposal that waits for the person's decision
grant        an approved proposal; it owns all that was opened, so every kind ends by one code path
registry     holds requests and grants, and enforces the deadlines, alike for every kind
port router  the ports listened on inside, and where their connections go
"""
