title: "The job failed"
severity: error
symptom: crash
verbs: [run]
what: |
  A process ended in an error that no more specific rule covers. `run` names the first real exception, with its rank
  and the innermost line of your own code.
why: |
  When one rank dies, the others fail with closed connections and the launcher prints a `ChildFailedError` banner.
  Those come last, and say nothing of the cause.
fix: |
  Fix the named error and ignore what follows it. A rank killed by `SIGKILL` leaves no exception; on most machines
  that means that the host ran out of memory.
help: "fix this error first; what other ranks and the launcher print after it are echoes"
