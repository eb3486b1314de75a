"""What a session is allowed, as pure data and functions. No network or user file is touched.

setting     one key of the config files, such as `network.allow`
layer       the settings from one source: a level, a file or a flag
policy      all layers folded into the values that a session runs with
ceiling     the team's policy file, which is applied last and which nothing lifts
rule        allows or denies the hosts that its pattern matches
verdict     the rules' answer for one connection, with a typed reason
credential  a secret, its placeholder, and the only requests in which one becomes the other
hatch       a way out that the agent can request and the person can grant, for a time
plan        policy and host facts made concrete; every backend renders the same one
"""
