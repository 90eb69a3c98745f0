description: Whether a sentence about a film is subjective
citation: Pang and Lee 2004
licence: None stated

source: {hub: SetFit/subj}
fallbacks:
  - hub: SetFit/subj
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: test}
label: {column: label, values: [0, 1]}

minimal:
  input: "{{ text }}"
  options: [objective, subjective]

manual:
  origin: ours  # in Dai et al.'s words
  input: "Input: {{ input }}"
  options: ["Type: objective", "Type: subjective"]

dual:
  input: "Input: {{ text }} Type:"
  options: [objective, subjective]
  seed: 4

published:
  pool:
    examples: 8000
    sha256: 665192ac5be1628e25131fd4b6ccde16fa9c8dac1d923a4b194258f86e1f7fcb
  evaluation:
    examples: 2000
    sha256: e2985f870312596149eb6984ecb18f4b3b9a41f2b4a285a50d7d868f4ac41d4e
