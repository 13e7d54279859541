"""The `di` command."""
