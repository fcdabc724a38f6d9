title: "The record of the run is incomplete"
severity: info
symptom: tool
verbs: [run]
what: |
  Some events are missing: ranks ran on nodes whose folder this one cannot read, the disk was full or read-only, a
  process ended without warning, or part of the probe failed. Training is not affected.
why: |
  A number that depends on the missing part is null, and a fault in it can go unseen.
fix: |
  On several nodes, give every `whichmode run` the same `--dir` on a shared file system. Otherwise point `--dir` at a
  disk with room.
help: "point --dir at a folder that every node can write to, on a disk with room"
