description: Questions on qualitative relations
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
  input: "{{ question }}"

manual:
  origin: ours  # the paper's template for its other question sets
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 2696
    sha256: 862c263baa9d1a36a1e03a7b0c3a0407ea5934e47bd1bf932ccdb32176abc8b4
  evaluation:
    examples: 384
    sha256: 3d8b658935c9a52aa77e90702a955dd9c8b952f7bcf311a3441b49e890a74b41
