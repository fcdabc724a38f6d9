"""`make bench`: each cost beside its baseline, measured in turns within one run."""
