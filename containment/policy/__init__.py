"""What is allowed, as pure data and pure functions. Nothing here touches the network or the person's files.

policy      level + agent profile + config files + flags
rule        allows or denies the hosts that its pattern matches
verdict     the answer for one connection, with a typed reason and what is behind it
credential  a secret, its placeholder, and the only places where one becomes the other
request     the agent asks for a door; a grant is the person's yes, with a deadline
plan        policy and host facts made concrete; every backend renders the same one
"""
