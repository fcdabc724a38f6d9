"""One module for each launcher: what it does with its command line."""
