title: A rank cannot reach rank 0's address
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  Every rank connects to `MASTER_ADDR` and `MASTER_PORT` to find the others. This one could not: the name does not
  resolve, the address is wrong, a firewall is in the way, or nothing listens there because node 0 never started or has
  died.
why: |
  The connection is retried until the timeout, so the job seems to hang for many minutes first.
fix: |
  Read node 0's log first. Then use one address and port on every node. The address must be node 0's, as the other nodes
  see it, and never `localhost`. While node 0 waits, test from another node with `nc -zv ADDRESS PORT`. Under Slurm,
  take the first name from `scontrol show hostnames "$SLURM_JOB_NODELIST"`. On a single machine, use `127.0.0.1`.
help: >-
  check that node 0 is running, and that MASTER_ADDR and MASTER_PORT are the same everywhere and reachable from this
  node
errors:
  - >-
    torch.distributed.DistNetworkError: The client socket has timed out after 600000ms while trying to connect to
    (node01, 29500).
  - >-
    torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the C10d store has failed. See
    inner exception for details.
signatures:
  - says: >-
      this rank never connected to rank 0: the master address or port is wrong or blocked, or rank 0 is not running
    proves: fails
    role: symptom
    texts:
      The client socket has timed out after: torch
      "{raised} The client socket has failed to connect to any network address of": torch
      "RuntimeError: connect() timed out": torch 1.10
  - says: >-
      the launcher has no connection to the rendezvous on node 0: its address or port is wrong or blocked, or that node
      has stopped
    role: symptom
    texts:
      The connection to the C10d store has failed: torch
