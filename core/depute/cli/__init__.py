"""The depute command."""
