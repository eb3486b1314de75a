"""Escape hatches: request → decision → grant with a deadline → its end.

proposal     exactly what a yes would open, checked against the host, with its warnings
desk         holds requests and grants, and keeps the time; it knows no kind from another
grant        owns all that was opened through it, so every kind ends by one code path
switchboard  the ports listened on inside, and where their connections go
"""
