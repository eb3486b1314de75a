"""A plan in, a running sandbox out.

backend   what builds the walls; it probes what it can enforce, and starts plans
sandbox   one running plan; closing it ends every process inside
process   a command inside, on a terminal or on pipes
helper    one of containment's own programs, confined to a few folders, with no network
"""
