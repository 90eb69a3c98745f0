description: Whether a hateful comment targets religion (offensive text)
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
label: {column: religion, values: [0, 1]}

minimal:
  input: "{{ text }}"
  options: ["false", "true"]

manual:
  origin: ours
  input: "Comment: {{ input }}"
  options: ["About religion: no", "About religion: yes"]

published:
  pool:
    examples: 346
    sha256: 785dc47d0e65cd0412475a4bfc1be8ab551b297cba945917f74efb196320fc08
  evaluation:
    examples: 87
    sha256: 39f9dd944685dc92b230a18193f7996f45badba6ca3fffe86c7befc0748ebc4e
