"""The launch chooser."""


def answers() -> str:
    raise NotImplementedError


def form() -> str:
    raise NotImplementedError
