"""The parts of the `service` hatch: finding the Compose file, and leading connections to what runs.

selection  a service with its dependencies, as `policy.compose` has checked them
held       needed by a grant. A service runs until the last such grant has ended
route      a name and port, or a port of localhost, that leads to a service from inside
"""
