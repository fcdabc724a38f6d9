"""`run` and `observe()`: start a command under the probe, and turn its events into a report."""
