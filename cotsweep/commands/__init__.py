"""One module for each command, and the console output that they share."""
