description: Whether a hateful comment targets race (offensive text)
citation: Mollas et al. 2020
licence: GPL-3.0 in the authors' repository, AGPL-3.0 on the Hub

source: {hub: iamollas/ethos, config: multilabel}
first_choice:
  hub: iamollas/ethos
  revision: refs/convert/parquet
  data_files: multilabel/{split}/0000.parquet
fallbacks:
  - hub: parquet  # the same file, without the repository's schema
    data_files: hf://datasets/iamollas/ethos@refs/convert/parquet/multilabel/{split}/0000.parquet
  - reader: ethos
    url: https://raw.githubusercontent.com/intelligence-csd-auth-gr/Ethos-Hate-Speech-Dataset/705258e118ce9611ebbd5ab2a4841b0066547293/ethos/ethos_data/Ethos_Dataset_Multi_Label.csv
splits: {pool: train, evaluation: train}  # one split, cut 80/20
label: {column: race, values: [0, 1]}

minimal:
  input: "{{ text }}"
  options: ["false", "true"]

manual:
  origin: ours
  input: "Comment: {{ input }}"
  options: ["About race: no", "About race: yes"]

published:
  pool:
    examples: 346
    sha256: 9bc42c66eb23cee5bbd592de0735e2213a745d3072981859f43e676c70b975cb
  evaluation:
    examples: 87
    sha256: cdc841c4375abdd68b856f96ae89fbe933a5e61fb475211524dfb36e57c3f423
