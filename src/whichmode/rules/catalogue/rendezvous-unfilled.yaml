title: "The rendezvous never fills"
severity: error
symptom: hang
verbs: [run]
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
