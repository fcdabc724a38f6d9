title: The rendezvous port is taken
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  Rank 0 listens on a TCP port, 29500 by default, for the other ranks. Something else already holds it: another job on
  this machine, workers left over from the last run, or a second copy of the launcher that `srun` or `mpirun` started on
  the same node.
why: |
  The job cannot start. Worse, its other ranks may connect to the job that owns the port.
fix: |
  Give each job its own port: `--master_port 29501` for torchrun and deepspeed, `--main_process_port 29501` for
  accelerate, `MASTER_PORT=29501` for Lightning and `mp.spawn`. These flags go before the script's name. On one node,
  `torchrun --standalone` picks a free port.

  If nothing else should be running, `ss -ltnp` shows which process holds the port. Under Slurm, start torchrun once per
  node, with `--ntasks-per-node=1`.
help: "choose another port with --master_port (accelerate: --main_process_port), or use torchrun --standalone"
errors:
  - >-
    torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port:
    29500, useIpv6: false, code: -98, name: EADDRINUSE, message: address already in use
  - "RuntimeError: Address already in use"
  - "ConnectionError: Tried to launch distributed communication on port `29500`, but another process is utilizing it."
signatures:
  - says: port {port} is already in use, by another job or by workers left over from the last one
    proves: fails
    texts:
      "{raised} The server socket has failed to listen on any local network address. {} port: {port:d},": torch
      "{raised} The server socket has failed to listen on any local network address. {}:{port:d} (errno": torch 2.3
      Tried to launch distributed communication on port `{port:d}`, but another process: accelerate
  - says: the rendezvous port is already in use, by another job or by workers left over from the last one
    proves: fails
    texts:
      "RuntimeError: Address already in use": torch 1.10
      "{raised} The server socket has failed to listen on any local network address": torch
  - says: the rendezvous port is already in use, by another job or by workers left over from the last one
    proves: fails
    role: hint
    texts:
      The server socket has failed to bind to {} Address already in use: torch 2.3
      "name: EADDRINUSE": libuv
