title: "No progress for a while"
severity: info
symptom: hang
verbs: [run]
what: |
  A process has made no backward pass, optimizer update or data-loader fetch for the time given by `--stall`. `run`
  says where each rank is, and where any stuck data-loader worker is. It never kills the job, and says so when the job
  moves again.
why: |
  It may not hurt: a long compile, download, evaluation or checkpoint looks the same from outside. That is why this is
  a note unless the ranks' collectives provably disagree.
fix: |
  Look at the line of the rank that is in no collective, since the others wait for it. For a stuck loader worker,
  `num_workers=0` brings the fault into the main process. If the pause is expected, raise `--stall`.
help: "look at the line of the rank that is in no collective"
