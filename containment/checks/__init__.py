"""`doctor`, `verify` and `demo`: ways to see that the walls hold."""
