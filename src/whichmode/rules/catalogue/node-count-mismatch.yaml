title: The launcher expects another number of nodes
severity: error
symptom: hang
verbs: [explain, check]
what: |
  `--nnodes` or `--num_machines` differs from the number of nodes on which the launcher runs, or a node rank is past
  the last node. It usually follows a change to `#SBATCH --nodes` alone.
why: |
  With too few nodes, the rendezvous waits until its timeout. With too many, the extra ones find no place in the job.
fix: |
  Take the number from the allocation: `--nnodes $SLURM_NNODES`. Node ranks run from 0 to one less than that.
help: make the launcher's node count equal to the allocation's
