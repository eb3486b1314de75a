"""The screens and panels. This is the only package that imports Textual, and importing it alone does not.

Textual lays out and draws all but the agent's *pane*, which paints itself. Input does not pass through
Textual's parser or its queue: `driver` cuts it into tokens, and `keyboard` gives each key, there and then, to
the one *holder* of the keyboard: a question, a panel, or else the agent. No key can land on the wrong side.
"""
