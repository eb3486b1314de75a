"""The workspace of a session whose files are on another machine while it runs."""
