"""Faults of a command that do not belong to one launcher or one framework."""
