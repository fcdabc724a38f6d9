title: NCCL or gloo cannot connect the ranks
severity: error
symptom: start
verbs: [run, diagnose]
what: |
  After the rendezvous, NCCL and gloo open connections of their own, over an interface that they choose. They chose one
  that does not reach the other nodes, such as `docker0` or the loopback, or were given the name of one that does not
  exist.
why: |
  The master address works, so the job gets as far as its first collective before it fails.
fix: |
  Find the interface that the nodes share with `ip -br addr`, and name it on every node in `NCCL_SOCKET_IFNAME` and
  `GLOO_SOCKET_IFNAME`. A firewall must allow all ports between the nodes, not only the master port. `NCCL_DEBUG=INFO`
  shows what NCCL chose, and `NCCL_IB_DISABLE=1` rules out InfiniBand.
help: set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that all nodes share (see `ip -br addr`)
errors:
  - "NCCL WARN Bootstrap : no socket interface found"
  - "RuntimeError: Gloo connectFullMesh failed with Connection refused"
  - "RuntimeError: Unable to find address for: eth0"
signatures:
  - says: the network interface that NCCL or gloo was told to use does not exist here
    proves: fails
    texts:
      no socket interface found: nccl
      "Unable to find address for:": torch
  - says: the ranks could not open connections to each other, probably over the wrong network interface
    proves: fails
    role: symptom
    texts:
      Gloo connectFullMesh failed: torch
      "socketStartConnect: Connect to {} failed": nccl
      "connect to {} exceeded error retry count": nccl
