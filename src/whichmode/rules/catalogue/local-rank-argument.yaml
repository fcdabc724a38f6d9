title: The script rejects `--local-rank`
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  `torch.distributed.launch` and the `deepspeed` launcher add an argument to your script's command line. From torch 2.0
  on, `torch.distributed.launch` spells it `--local-rank`, with a hyphen; before that, and under `deepspeed`, it is
  `--local_rank`. The script's parser does not know the spelling it was given.
why: |
  Every rank exits in argument parsing, with status 2, and the launcher's long report hides the one line that matters.
fix: |
  Use `torchrun`, which adds no argument, and read the rank from the environment:

  ```python
  local_rank = int(os.environ["LOCAL_RANK"])
  ```

  To keep the old launcher, or under `deepspeed`, accept both spellings:

  ```python
  parser.add_argument("--local-rank", "--local_rank", type=int, default=int(os.environ.get("LOCAL_RANK", 0)))
  ```
help: launch with torchrun and read LOCAL_RANK from the environment, or accept both --local-rank and --local_rank
errors:
  - "train.py: error: unrecognized arguments: --local-rank=0"
  - "train.py: error: unrecognized arguments: --local_rank=0"
  - "ValueError: Some specified arguments are not used by the HfArgumentParser: ['--local-rank=0']"
signatures:
  - says: >-
      the launcher passed --local-rank, with a hyphen as torch.distributed.launch does from torch 2.0 on, and the script
      does not accept it
    proves: fails
    texts:
      "unrecognized arguments: {} --local-rank": argparse
      "not used by the HfArgumentParser: {} --local-rank": transformers, in pieces
      "No such option: --local-rank": click
      Unknown command line flag 'local-rank': absl
      "Could not consume arg: --local-rank": fire
      Override 'local-rank' not found: hyperpyyaml
  - says: the launcher passed --local_rank, and the script does not accept it
    proves: fails
    texts:
      "unrecognized arguments: {} --local_rank": argparse
      "not used by the HfArgumentParser: {} --local_rank": transformers, in pieces
      "No such option: --local_rank": click
      Unknown command line flag 'local_rank': absl
      "Could not consume arg: --local_rank": fire
      "unrecognized arguments: \u2013local_rank": argparse, as forums show it
