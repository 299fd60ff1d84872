"""One module for each subcommand, exposing `command`."""
