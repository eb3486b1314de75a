"""Which provider and account the person chose, by each agent's own switches.

choice   what the agent would use outside, given its variables, settings and arguments
lost     a provider or account that the person has, and that cannot be brokered
stop     a lost choice: the agent is not started, since it would fail or turn to another
"""
