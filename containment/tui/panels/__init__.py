"""The panels beside the agent's pane. Each is a list of *rows*, with details of the *chosen* row below it."""
