"""The command-line interface. Each command imports its heavy dependencies when it runs."""
