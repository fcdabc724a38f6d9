title: A GPU or its link failed
severity: error
symptom: crash
verbs: [run, diagnose]
what: |
  CUDA reported an uncorrectable error in a GPU's memory or on an NVLink.
why: |
  The script is not at fault. The other ranks time out or lose their connection, which can hide the one line that names
  the GPU.
fix: |
  Find the node in the log, and look there for `Xid` lines in `dmesg` and at `nvidia-smi -q -d ECC`. Resume from a
  checkpoint without that node (`sbatch --exclude`), and tell its administrator.
help: resume from a checkpoint without that node, and tell its administrator
errors:
  - "RuntimeError: CUDA error: uncorrectable ECC error encountered"
signatures:
  - says: a GPU reported an uncorrectable hardware error
    texts:
      uncorrectable ECC error encountered: cuda
      uncorrectable NVLink error detected: cuda
