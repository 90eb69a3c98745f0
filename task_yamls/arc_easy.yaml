description: School science questions (ARC-Easy)
citation: Clark et al. 2018
licence: CC BY-SA 4.0

source: {hub: allenai/ai2_arc, config: ARC-Easy, revision: 210d026faf99}
fallbacks:
  - {hub: allenai/ai2_arc, config: ARC-Easy}
  - hub: allenai/ai2_arc
    revision: refs/convert/parquet
    data_files: ARC-Easy/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
choices:
  options: choices.text
  answer: choices.label.index(answerKey)

minimal:
  input: "{{ question }}"

manual:
  origin: ours  # the paper's template for its other question sets
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 2251
    sha256: b4723882bcfa5c1e1598a8b5bccdf66f4aabd257881617bacb997b586cb1d9cb
  evaluation:
    examples: 570
    sha256: 682388632b307caa17bdf4957469413ea837eadde569e952f041bb162652a8ee
