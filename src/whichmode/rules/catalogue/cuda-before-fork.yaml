title: CUDA was initialised before the workers were forked
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  A forked process cannot use CUDA if its parent already did. `notebook_launcher` and Lightning's `ddp_notebook` fork
  their workers from the kernel, and an earlier cell touched the GPU: by moving a model, by creating `TrainingArguments`
  or an `Accelerator`, or through an import. Data-loader workers are forked too.
why: |
  CUDA cannot be shut down again, so rerunning the cell never helps.
fix: |
  Restart the kernel. Move everything that touches the GPU, including `TrainingArguments`, `Accelerator()` and model
  loading, into the function that you launch. Just before launching, `torch.cuda.is_initialized()` must be false. If an
  import is the cause, move it into the function too.

  In a data-loader worker, keep the dataset and the collator on the CPU and move batches in the training loop.
help: >-
  restart the kernel, and move everything that touches CUDA (TrainingArguments and Accelerator too) into the launched
  function
errors:
  - >-
    RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you must use the
    'spawn' start method
  - "RuntimeError: CUDA has been initialized before the `notebook_launcher` could create a forked subprocess."
  - >-
    ValueError: To launch a multi-GPU training from your notebook, the `Accelerator` should only be initialized inside
    your training function.
  - "RuntimeError: Lightning can't create new processes if CUDA is already initialized."
signatures:
  - says: a data-loader worker used CUDA, which its parent had already initialised before the fork
    help: keep the dataset and the collator on the CPU, and move batches to the GPU in the training loop
    when: loader-worker
    texts:
      Cannot re-initialize CUDA in forked subprocess: torch
      "CUDA error: initialization error": cuda
  - says: CUDA was already initialised before the workers were forked
    proves: fails
    texts:
      Cannot re-initialize CUDA in forked subprocess: torch
      has been initialized before the `notebook_launcher` could create a forked subprocess: accelerate
      Lightning can't create new processes if CUDA is already initialized: lightning
      from your notebook, you need to avoid running any instruction using `torch.cuda`: accelerate 0.20
      Could not start distributed process. Libraries known to initialize: accelerate
      An issue was found when verifying a stable environment for the notebook launcher: accelerate
  - says: CUDA did not start in the forked workers, most often because the notebook had already used it
    proves: fails
    when: notebook-launcher
    texts:
      "CUDA error: initialization error": cuda
  - says: an Accelerator or TrainingArguments already set up CUDA in the notebook, before notebook_launcher
    proves: fails
    texts:
      training from your notebook, the `Accelerator` should only be initialized: accelerate
