"""One module for each kind of script: what it makes of the processes that a launcher starts."""
