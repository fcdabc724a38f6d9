title: Spawned workers cannot load the script
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  The `spawn` start method, used by `mp.spawn` and Lightning's `ddp_spawn`, starts a fresh interpreter that imports your
  main file and looks the training function up in it. That fails if the import itself launches workers, or if the
  function exists only in a notebook. Lightning's `ddp` likewise needs a file to run again.
why: |
  The workers die before they reach any of your code.
fix: |
  In a script, define the function at the top level and launch it under `if __name__ == "__main__":`. In a notebook, use
  accelerate's `notebook_launcher` or Lightning's `strategy="ddp_notebook"`, which fork, or write the code to a file and
  start it with torchrun.
help: launch under `if __name__ == "__main__":`; in a notebook use notebook_launcher or strategy="ddp_notebook"
errors:
  - >-
    RuntimeError: An attempt has been made to start a new process before the current process has finished its
    bootstrapping phase.
  - "AttributeError: Can't get attribute 'train' on <module '__main__' (built-in)>"
  - "MisconfigurationException: `Trainer(strategy='ddp')` is not compatible with an interactive environment."
signatures:
  - says: each spawned worker imports the script, and the script starts workers again as it is imported
    proves: fails
    texts:
      An attempt has been made to start a new process before the: python
  - says: this way of starting workers needs a script file, and the code is in a notebook
    proves: fails
    texts:
      on <module '__main__' (built-in)>: python
      on <module '__main__' (<class '_frozen_importlib.BuiltinImporter'>)>: python
      is not compatible with an interactive environment: lightning
