description: The sentences of sst2 that have at most 16 words, in classes of equal size
citation: Socher et al. 2013; Wang et al. 2019 (GLUE)
licence: None stated

source: {hub: nyu-mll/glue, config: sst2}
splits: {pool: train, evaluation: validation}
drop: sentence.split() | length > 16
label: {column: label, values: [0, 1], balanced: true}

minimal:
  input: "{{ sentence }}"
  options: [negative, positive]

manual:
  origin: ours
  input: "Sentence: {{ input }}"
  options:
    - "Label: Negative"
    - "Label: Positive"

published:
  pool:
    examples: 48200
    sha256: 90596b16e96155f6055f46fd78ee1285b814749859b4115830c733ac0abcca78
  evaluation:
    examples: 352
    sha256: 60a3a07ea239c73f576a371cc3c094ca39dc2d57079b102f16598312a588bba6
