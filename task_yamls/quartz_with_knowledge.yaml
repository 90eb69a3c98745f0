description: Questions on qualitative relations, each with its background fact
citation: Tafjord, Gardner, Lin and Clark 2019
licence: CC BY 4.0

source: {hub: allenai/quartz, revision: 28c1dbb56caf}
fallbacks:
  - {hub: allenai/quartz}
  - hub: allenai/quartz
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
choices:
  options: choices.text
  answer: choices.label.index(answerKey)

minimal:
  input: "{{ question }}{{ para }}"  # no space between them, as in the paper

manual:
  origin: ours
  input: |-
    {{ para }}
    The question is: {{ question }}
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 2696
    sha256: df5af706849a19e95ad4c23feab458987d969ceb975ba15cd42e0d2bab99322e
  evaluation:
    examples: 384
    sha256: d937a653070f41e4f108d8e9c044bb9e655293aac331c991de379f649a34a9bd
