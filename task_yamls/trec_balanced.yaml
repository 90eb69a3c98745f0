description: Four of trec's types of answer, in classes of equal size
citation: Li and Roth 2002; Hovy et al. 2001
licence: None stated

source: {hub: SetFit/TREC-QC}
fallbacks:
  - hub: SetFit/TREC-QC
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: test}
drop: label_coarse_original in ['ABBR', 'ENTY']
label: {column: label_coarse_original, values: [DESC, HUM, LOC, NUM], balanced: true}

minimal:
  input: "{{ text }}"
  options: [description, human, location, numeric]

manual:
  origin: ours
  input: "Question: {{ input }}"
  options:
    - "The type of the answer is: description"
    - "The type of the answer is: human"
    - "The type of the answer is: location"
    - "The type of the answer is: numeric"

published:
  pool:
    examples: 3340
    sha256: 7e78853a608e76066e5cdd4906aed365eadb980784aee4aee0af87e27719ad3e
  evaluation:
    examples: 260
    sha256: 6f8c6867c480d94546890485e0fea395039f46cce05c151451bab279dc67fc09
