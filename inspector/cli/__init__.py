"""The command line. Start at main.py; each subcommand has a module in commands/."""
