"""The tests. Every Python import in the repository starts at its root."""
