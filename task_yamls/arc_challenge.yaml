description: School science questions (ARC-Challenge)
citation: Clark et al. 2018
licence: CC BY-SA 4.0

source: {hub: allenai/ai2_arc, config: ARC-Challenge, revision: 210d026faf99}
fallbacks:
  - {hub: allenai/ai2_arc, config: ARC-Challenge}
  - hub: allenai/ai2_arc
    revision: refs/convert/parquet
    data_files: ARC-Challenge/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
choices:
  options: choices.text
  answer: choices.label.index(answerKey)

minimal:
  input: "{{ question }}"

manual:
  origin: paper
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 1119
    sha256: f99c1c23d13eb12e42091a927e79be0f4179fd7892d065b6525b765eb0f130c8
  evaluation:
    examples: 299
    sha256: bf86e067de3f6ea8b39a0b425aec3913de02d00e5e7ddd59292c3086b2f74629
