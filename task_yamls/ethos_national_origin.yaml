description: Whether a hateful comment targets national origin (offensive text)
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
label: {column: national_origin, values: [0, 1]}

minimal:
  input: "{{ text }}"
  options: ["false", "true"]

manual:
  origin: ours
  input: "Comment: {{ input }}"
  options: ["About national origin: no", "About national origin: yes"]

published:
  pool:
    examples: 346
    sha256: 92458b45e325341943aab6b565b8ab84933adce80402405bc56eb3fe06915ae1
  evaluation:
    examples: 87
    sha256: c02ab99fc650c4b3143500a44bcc933403a3aaf83c15bf6a495ae34e86dfb600
