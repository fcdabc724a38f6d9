title: A process crashed in native code
severity: error
symptom: crash
verbs: [diagnose]
what: |
  A rank died of a segmentation fault (exit code -11) inside torch, NCCL, a driver or a compiled extension.
why: |
  Python prints no traceback for it, so the log holds only the launcher's report.
fix: |
  Rerun with `PYTHONFAULTHANDLER=1` to see the Python line. Rebuild extensions such as flash-attn, DeepSpeed's operators
  and bitsandbytes against the installed torch, and check that `LD_LIBRARY_PATH` does not bring in another CUDA or NCCL.
  Then try one process on one GPU.
help: rerun with PYTHONFAULTHANDLER=1 to see the line, and check that compiled extensions match this torch
errors:
  - "failed (exitcode: -11) local_rank: 0 (pid: 1234) of binary: /usr/bin/python"
  - "torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGSEGV"
signatures:
  - says: a process died of a segmentation fault in native code
    role: symptom
    texts:
      "failed (exitcode: -11)": torch, in pieces
      Signal 11 (SIGSEGV) received: torch, in pieces
      terminated with signal SIGSEGV: torch, in pieces
      "died with <Signals.SIGSEGV: 11>": python
      exits with return code = -11: deepspeed, in pieces
      "Fatal Python error: Segmentation fault": python
      Segmentation fault (core dumped): bash
