"""What an agent remembers, on its way back to the person. It lies in HOME, so no checkpoint holds it.

place    a folder or a file of memory, with its copy on the host
base     a file as it was given to the agent, or as the person last decided on it
change   a file that differs from its base; it waits until it is accepted or declined
"""
