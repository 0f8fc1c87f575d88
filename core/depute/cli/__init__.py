"""The `depute` command: one module for each subcommand (see main.COMMANDS), and their helpers."""
