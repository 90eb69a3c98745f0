description: Commonsense sentence completion
citation: Chen et al. 2019
licence: ODC-BY

source: {hub: jaredfern/codah, config: fold_0}
fallbacks:
  - reader: codah
    url: https://raw.githubusercontent.com/Websail-NU/CODAH/acf7ffa4041ade86c6f7dd2f92fb08c957350280/data/cv_split/fold_0/
splits: {pool: train, evaluation: validation}
choices:
  options: candidate_answers
  answer: correct_answer_idx

minimal:
  input: "{{ question_propmt }}"  # misspelt in the source

manual:
  origin: paper
  input: "The question is: {{ input }}"
  option: "The answer is: {{ option }}"

published:
  pool:
    examples: 1665
    sha256: 8416eb3c00d955ddebbbf4f25d0f0f26647264792103ec901ab15e04f7d986eb
  evaluation:
    examples: 556
    sha256: 659d52c330ebe051fad114e71849c45d34dd1041be1cb65c15e8855f1a045503
