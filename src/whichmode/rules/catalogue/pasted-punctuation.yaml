title: A pasted dash, quote or space
severity: error
symptom: start
verbs: [run, explain, diagnose, check]
what: |
  Word processors, blogs and chat programs turn `--` into an en or em dash, straight quotes into curly ones, and
  spaces into non-breaking ones. They look almost the same, but the shell takes them as ordinary letters.
why: |
  A flag that starts with a long dash is no flag: torchrun takes it for the script's name, and a script reports
  unrecognised arguments. Curly quotes become part of the value.
fix: |
  Retype the dashes, quotes and spaces in the terminal or a plain-text editor.
help: retype the dashes and quotes in a plain-text editor
errors:
  - "python: can't open file '\u2013nproc_per_node': [Errno 2] No such file or directory"
  - "ValueError: Some specified arguments are not used by the HfArgumentParser: ['\u2013do_train']"
  - "train.py: error: unrecognized arguments: \u2013epochs 3"
signatures:
  - says: a flag starts with a long dash, so it was taken for the name of the script
    proves: fails
    texts:
      "can't open file '\u2013{}': [Errno": python 3.8
      "can't open file '\u2014{}': [Errno": python 3.8
      "can't open file '\u2212{}': [Errno": python 3.8
      "can't open file '-\u2013{}': [Errno": python 3.8
      "can't open file '{}/\u2013{}': [Errno": python
      "can't open file '{}/\u2014{}': [Errno": python
      "can't open file '{}/\u2212{}': [Errno": python
      "can't open file '{}/-\u2013{}': [Errno": python
  # Forums also show a sound flag with a long dash, so these yield to a rule that knows the flag.
  - says: a flag starts with a long dash in place of hyphens, so it was refused
    proves: fails
    role: symptom
    texts:
      "unrecognized arguments: \u2013": argparse
      "unrecognized arguments: \u2014": argparse
      "unrecognized arguments: \u2212": argparse
      "unrecognized arguments: -\u2013": argparse
      "not used by the HfArgumentParser: [{}'\u2013": transformers, in pieces
      "not used by the HfArgumentParser: [{}'\u2014": transformers, in pieces
      "not used by the HfArgumentParser: [{}'\u2212": transformers, in pieces
      "not used by the HfArgumentParser: [{}'-\u2013": transformers, in pieces
  - says: a value is in curly quotes, which the shell passes on as part of it
    proves: fails
    texts:
      "error: argument {}: invalid choice: '\u201c": argparse
      "error: argument {}: invalid choice: '\u2018": argparse
      "error: argument {}: invalid {type} value: '\u201c": argparse
      "error: argument {}: invalid {type} value: '\u2018": argparse
