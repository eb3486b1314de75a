"""The terminal interface: the agent's screen, the panels beside it, the review and the launcher.

Only this package imports Textual, which draws everything but the *pane*: the agent's screen paints itself.
Input bypasses Textual's parser and queue. `driver` tokenizes it, and `keyboard` gives each key at once to the
*key target* (a dialog, a panel or the scrollback) or else to the agent, so none can land on the wrong side.
A *view* is one open session or command, and only the one *in front* has the pane and gets input.
The *prefix* is the one key that the agent does not get, and an *action* is what a key does in its *scope*.
"""
