description: medical_questions_pairs with the label words swapped, as Min et al. ran it
citation: McCreery et al. 2020
licence: None stated

source: {hub: curaihealth/medical_questions_pairs}
fallbacks:
  - reader: medical_questions_pairs
    url: https://raw.githubusercontent.com/curai/medical-question-pair-dataset/6c7f7fd7a53cedc6fec105c0c6cb78f2e9a82cd1/mqp.csv
splits: {pool: train, evaluation: train}  # one split, cut 80/20
# Label 1 is the similar pair. The paper calls it Dissimilar, and so does this file.
label: {column: label, values: [1, 0]}

minimal:
  input: "question 1: {{ question_1 }} [SEP] question 2: {{ question_2 }}"
  options: [Dissimilar, Similar]

manual:
  origin: ours
  input: |-
    First question: {{ question_1 | trim }}
    Second question: {{ question_2 }}
  options: ["The questions are: different", "The questions are: similar"]

published:
  pool:
    examples: 2438
    sha256: 373d77e240df3574d7c71683bb0753437392f98bce2372effbf4d25a473de805
  evaluation:
    examples: 610
    sha256: d6b17ec918dc2ee795a6dba9d2e48879713838e6cce7735fe99dbb211e78043b
