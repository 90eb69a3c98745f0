description: Elementary science questions
citation: Mihaylov et al. 2018
licence: Listed as unknown on the Hub

source: {hub: allenai/openbookqa, config: main, revision: 388097ea7776}
fallbacks:
  - {hub: allenai/openbookqa, config: main}
  - hub: allenai/openbookqa
    revision: refs/convert/parquet
    data_files: main/{split}/0000.parquet
splits: {pool: train, evaluation: validation}
choices:
  # The paper joins the options and cuts them apart again. One third option contains " (D) ".
  options: >-
    choices.text[:2] + (choices.text[2:] | join(' (D) ')).split(' (D) ', 1)
  answer: choices.label.index(answerKey)

minimal:
  input: "{{ question_stem }}"

manual:
  origin: paper
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 4957
    sha256: 5db30ab039b4218b938555252de7d1f15ed92bbbf24cd1cf99adce3d0262dbb9
  evaluation:
    examples: 500
    sha256: 6e8e1b03d3f4ccb26a6820b762631446e4ba9223c60bf18fe156d619dd58ceee
