# Do demonstrations need correct answers where there are no options?
version: 1
datasets: [word_tasks]
variants: [no_demos, gold_labels, random_labels]
num_fewshot: [5]
