"""Review of the changes that an agent makes to its memory files. They lie in HOME, so no checkpoint has them.

place    a folder or a file of memory, with its copy on the host
base     a file as it was given to the agent, or as the person last decided on it
change   a file that differs from its base; it waits until it is accepted or declined
"""
