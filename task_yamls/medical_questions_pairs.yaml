description: Whether two medical questions ask the same
citation: McCreery et al. 2020
licence: None stated

source: {hub: curaihealth/medical_questions_pairs}
fallbacks:
  - reader: medical_questions_pairs
    url: https://raw.githubusercontent.com/curai/medical-question-pair-dataset/6c7f7fd7a53cedc6fec105c0c6cb78f2e9a82cd1/mqp.csv
splits: {pool: train, evaluation: train}  # one split, cut 80/20
label: {column: label, values: [0, 1]}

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
    sha256: fdc451d27da477ad726c6b4a960298b3c87a1a377a34e1fdc581dee1eaa41db8
  evaluation:
    examples: 610
    sha256: aab91057e8232eb8b6b01f8e88cbe9ef90875c7d5c685d6c43982adfb42257f9
