# Which part of a model learns in context: its induction heads, or one task vector?
version: 1
datasets: [word_tasks, sst2]
variants: [gold_labels, random_labels]
num_fewshot: [5]
heads: true
conditions:
  - {variants: [no_demos, gold_labels, random_labels]}
  - {methods: [task_vector]}
  - {model_args: {ablate: "induction:1"}}
  - {model_args: {ablate: "control:1"}}
  - {model_args: {ablate: "induction:3"}}
  - {model_args: {ablate: "control:3"}}
