"""The command line, and the wiring of the parts into one process."""
