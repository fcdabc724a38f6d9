"""Starts the probe in any Python that has this folder on PYTHONPATH, then runs the `sitecustomize` that it hides."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe() -> None:
    import importlib

    # A private name, so that nothing of whichmode becomes importable and the user's own copy is not shadowed.
    package = type(sys)("_whichmode")
    package.__path__ = [os.path.dirname(os.path.dirname(_HERE))]
    sys.modules[package.__name__] = package
    importlib.import_module("_whichmode.probe").start_from_environment()


def _run_hidden_sitecustomize() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    _start_probe()
except Exception as problem:
    sys.stderr.write("whichmode: this process is not observed: " + repr(problem) + "\n")
_run_hidden_sitecustomize()
