import os

from support import environment

# Claims and scripts call `python` and `torchrun` by name, also where pytest was started by its path.
os.environ["PATH"] = environment()["PATH"]
