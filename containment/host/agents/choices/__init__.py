"""Works out which provider and account each agent would use outside, so that it uses the same inside.

choice      that provider and account, given the agent's variables, settings and arguments
unusable    a provider or account that the person has, but that cannot be brokered
stop        a refusal to start because the choice is unusable: the agent would fail, or switch to another
"""
