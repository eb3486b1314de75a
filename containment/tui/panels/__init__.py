"""The panels beside the agent."""
