title: An error that whichmode does not know
severity: error
symptom: tool
verbs: [diagnose]
what: |
  The log holds an error that matches no rule. The finding quotes the first exception that is not an echo of another
  rank's death. If the log holds only such echoes, it says so.
why: |
  A launcher ends with a report of its own, such as `ChildFailedError` or `CalledProcessError`. That says only that a
  rank died. The cause is printed earlier, or on another node.
fix: |
  Start from the quoted exception. If one process on one GPU fails in the same way, the launch is not at fault.

  If the log has only the launcher's report, collect the output of every node, stderr included. `torchrun --tee 3
  --log-dir logs` keeps a file for each rank. Decorating `main` with
  `torch.distributed.elastic.multiprocessing.errors.record` puts the traceback into the report.
help: start from this exception; if it also happens with one process on one GPU, the launch is not at fault
errors:
  - "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"
  - "RuntimeError: Connection closed by peer"
