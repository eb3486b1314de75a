"""Arguments into calls, results into text or JSON."""
