title: "The rendezvous never fills"
severity: error
symptom: hang
verbs: [run, explain, diagnose, check]
what: |
  Processes wait in `init_process_group`, or a launcher waits for other nodes, and the rest do not arrive. The world
  size is larger than the number of processes started, two nodes claim one rank, or the nodes disagree on the address
  or the port.
why: |
  Nothing is printed until the time-out, ten minutes or more later, and that error names no cause.
fix: |
  Start the launcher on every node, with the same node count, address and port, and a node rank of its own. The
  address must be node 0's as the others reach it, never `localhost`. If the missing ranks were only slow, `run` says
  that the job moved again and turns this into a note.
help: "start every rank, with the same world size, address and port, and a rank of its own"
errors:
  - "torch.distributed.DistStoreError: Timed out after 1801 seconds waiting for clients. 1/2 clients joined."
  - >-
    RuntimeError: Timed out initializing process group in store based barrier on rank: 0, for key:
    store_based_barrier_key:1 (world_size=2, worker_count=1, timeout=0:30:00)
  - torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError
signatures:
  - says: only {joined} of {world} expected processes arrived; the others never joined
    help: >-
      start every rank: under Slurm use srun, with one task per GPU for Lightning or one per node for torchrun; give all
      nodes the same node count, address and port
    proves: fails
    role: symptom
    texts:
      seconds waiting for clients. {joined:d}/{world:d} clients joined: torch
  - says: "{joined} processes checked in for a world size of {world}: some never joined, or some ranks were taken twice"
    help: >-
      start every rank: under Slurm use srun, with one task per GPU for Lightning or one per node for torchrun; give all
      nodes the same node count, address and port
    proves: fails
    role: symptom
    texts:
      Timed out initializing process group in store based barrier {} (world_size={world:d}, worker_count={joined:d}: torch 1.13
  - says: "the wait for the other processes timed out: some never joined"
    help: >-
      start every rank: under Slurm use srun, with one task per GPU for Lightning or one per node for torchrun; give all
      nodes the same node count, address and port
    proves: fails
    role: symptom
    texts:
      RendezvousTimeoutError: torch
      Timed out initializing process group in store based barrier: torch
  - says: "the wait for the other processes timed out: some never joined"
    help: >-
      start every rank: under Slurm use srun, with one task per GPU for Lightning or one per node for torchrun; give all
      nodes the same node count, address and port
    proves: fails
    when: setting-up
    role: symptom
    texts:
      "{raised} Socket Timeout": torch 2.3
      "DistStoreError: wait timeout after": torch, in pieces
