title: A pasted dash, quote or space
severity: error
symptom: start
verbs: [run, explain, check]
what: |
  Word processors, blogs and chat programs turn `--` into an en or em dash, straight quotes into curly ones, and
  spaces into non-breaking ones. They look almost the same, but the shell takes them as ordinary letters.
why: |
  A flag that starts with a long dash is no flag: torchrun takes it for the script's name, and a script reports
  unrecognised arguments. Curly quotes become part of the value.
fix: |
  Retype the dashes, quotes and spaces in the terminal or a plain-text editor.
help: retype the dashes and quotes in a plain-text editor
