"""The work behind `demo`, `doctor` and `verify`, each of which runs real sessions in a scratch folder.

canary    a file, variable, process or server that a check made, and that stands for the person's own
probe     one attempt on a canary, from inside a real sandbox
control   the same attempt where nothing should stop it, which shows that the probe works
prober    the program that makes attempts; one runs in the sandbox, and one outside it for the controls
testbed   the canaries, the scratch project and the probers of one `verify`
"""
