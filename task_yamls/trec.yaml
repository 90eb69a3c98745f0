description: The type of answer that a question asks for
citation: Li and Roth 2002; Hovy et al. 2001
licence: None stated

source: {hub: SetFit/TREC-QC}
fallbacks:
  - hub: SetFit/TREC-QC
    revision: refs/convert/parquet
    data_files: default/{split}/0000.parquet
splits: {pool: train, evaluation: test}
label: {column: label_coarse_original, values: [ABBR, DESC, ENTY, HUM, LOC, NUM]}

minimal:
  input: "Question: {{ text }}"
  options: [abbreviation, description, entity, human, location, numeric]

manual:
  origin: ours
  input: "{{ input }}"
  options:
    - "The type of the answer is: abbreviation"
    - "The type of the answer is: description"
    - "The type of the answer is: entity"
    - "The type of the answer is: human"
    - "The type of the answer is: location"
    - "The type of the answer is: numeric"

published:
  pool:
    examples: 5452
    sha256: f09c0c97da3ad287aa2f343413f61536575c955d39deec07ce18f479248aa55c
  evaluation:
    examples: 500
    sha256: 5045f927b75b2b96658cadb29d39b414521ecf382d11ea429c3aae2a6ffad8a1
