"""Ways for a person to see for themselves: `demo`, `doctor` and `verify`.

canary    a file, variable, process or server that a check made, and that stands for the person's own
probe     one attempt on a canary, from inside a real sandbox
control   the same attempt where nothing should stop it, which shows that the probe works
"""
