"""The simulated driver's reading of CUDA_VISIBLE_DEVICES."""

import pytest

from whichmode.simulate.gpus import visible_gpus


@pytest.mark.parametrize(
    ("setting", "visible"),
    [
        (None, [0, 1, 2, 3]),
        ("", []),
        ("-1", []),
        ("3,1", [3, 1]),
        ("0, 2", [0, 2]),
        ("0,2,-1,1", [0, 2]),
        ("1,4,2", [1]),
        ("0,1,", [0, 1]),
        ("1gpu,2", [1, 2]),
        ("0,0", []),
        ("all", []),
        ("[0,1]", []),
        ("9" * 5000, []),
        ("GPU-00000002,GPU-00000001-0000", [2, 1]),
        ("GPU-0000", []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_visible_gpus(setting, visible):
    assert visible_gpus(setting, 4) == visible
