title: A line continuation is broken
severity: error
symptom: start
verbs: [explain, diagnose, check]
what: |
  A backslash continues a command only when it is the very last character of the line. A space or a comment after it
  ends the command there. So does a missing backslash, or an empty or commented-out line in the middle. Where lines
  were joined and their backslashes kept, each one turns the next space into part of an argument.
why: |
  The command runs without the rest of its arguments, and the next line runs as a command of its own. At best it
  fails. At worst it trains with default settings, and the shell complains only afterwards.
fix: |
  Delete everything after each backslash, and keep comments and empty lines out of the command. To comment on
  arguments, put them in a bash array.
help: end each line but the last with a backslash and nothing after it
errors:
  - "run.sh: line 4: --do_train: command not found"
  - "ValueError: Some specified arguments are not used by the HfArgumentParser: [' ']"
signatures:
  - says: the shell ran --{flag} as a command, so the line continuation (backslash) above it is broken or missing
    texts:
      ": --{flag}: command not found": bash
      ": --{flag}={}: command not found": bash
  - says: the script received a blank argument, as from a space after a backslash that breaks the line continuation
    proves: fails
    texts:
      "not used by the HfArgumentParser: [' ']": transformers, in pieces
