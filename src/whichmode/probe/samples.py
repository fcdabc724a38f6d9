"""Counts the samples behind one optimizer update, from the model's inputs and what the loader handed out."""

from __future__ import annotations

from typing import Any

from .loaders import Pass

_MOST_MICRO_BATCHES = 8192


def batch_size(inputs: list[Any], source: Pass | None, sequence_first: bool) -> tuple[int | None, bool]:
    """The samples in one forward pass, and whether a loader confirms that number."""
    shapes = [tuple(tensor.shape) for tensor in inputs if not tensor.is_nested and tensor.dim()]
    sizes = source.sizes if source is not None else ()
    if source is not None and sizes:
        for shape in shapes:
            if shape[0] in sizes or (shape[1:] in source.sample_shapes and shape not in source.packed_shapes):
                return shape[0], True  # the batch itself, or a slice of it
        size = sizes[0]
        if len(set(sizes)) <= 2 and all(
            size in shape[:2] or shape[0] % size == 0 or shape in source.packed_shapes for shape in shapes[:1]
        ):
            return size, True  # transposed, flattened, packed, or not held in tensors
    if not shapes or (len(shapes[0]) > 1 and sequence_first):
        return None, False
    return shapes[0][0], False


class MicroBatches:
    """A micro-batch opens at the first training forward pass after a backward pass or a fetch."""

    def __init__(self, fetches: int) -> None:
        self._fetches_at_start = fetches
        self._opened_at: int | None = None
        self._pending: list[int | None] = []
        self._done: list[int | None] = []
        self.confirmed = True

    def opens(self, fetches: int) -> bool:
        return not self._pending or fetches != self._opened_at

    def add(self, size: int | None, confirmed: bool, fetches: int, model_trains: bool) -> None:
        if not model_trains or len(self._pending) >= _MOST_MICRO_BATCHES:
            self._pending.clear()
        self._pending.append(size)
        self._opened_at = fetches
        self.confirmed &= confirmed

    def backward(self) -> None:
        if len(self._done) < _MOST_MICRO_BATCHES:
            self._done += self._pending
        self._pending = []

    def gradients_dropped(self) -> None:
        self._done = []

    def sizes(self, fetches: int, source: Pass | None) -> list[int] | None:
        known = [size for size in self._done if size is not None]
        if not known or len(known) != len(self._done) or len(known) >= _MOST_MICRO_BATCHES:
            return None
        fetched = fetches - self._fetches_at_start
        if fetched and source is not None and not source.exhausted and all(size in source.sizes for size in known):
            return known[:fetched]  # a GAN goes backward twice over one batch
        return known
