# Do worked examples teach a model the steps, or only the form of the answer?
version: 1
datasets: [word_problems, gsm8k]
variants:
  - no_demos
  - gold_labels
  - no_rationale
  - other_rationale
  - shuffled_steps
  - wrong_numbers
  - wrong_answer
  - random_labels
methods: [generate]
num_fewshot: [8]
limit: 200
