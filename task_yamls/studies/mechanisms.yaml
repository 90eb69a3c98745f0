# Which part of a model learns in context, and what does the query read?
version: 1
datasets: [word_tasks, sst2]
variants: [gold_labels, random_labels]
num_fewshot: [5]
heads: true
conditions:
  - {variants: [no_demos, gold_labels, random_labels]}
  - {methods: [task_vector, function_vector]}
  - {model_args: {ablate: "induction:1"}}
  - {model_args: {ablate: "control:1"}}
  - {model_args: {ablate: "induction:3"}}
  - {model_args: {ablate: "control:3"}}
  - {model_args: {ablate: "function:1"}}
  - {model_args: {ablate: "function_control:1"}}
  - {model_args: {ablate: "function:3"}}
  - {model_args: {ablate: "function_control:3"}}
  - {model_args: {knockout: labels, knockout_layers: 0-33%}}
  - {model_args: {knockout: control, knockout_layers: 0-33%}}
  - {model_args: {knockout: inputs, knockout_layers: 0-33%}}
  - {model_args: {knockout: labels, knockout_layers: 33-67%}}
  - {model_args: {knockout: control, knockout_layers: 33-67%}}
  - {model_args: {knockout: inputs, knockout_layers: 33-67%}}
  - {model_args: {knockout: labels, knockout_layers: 67-100%}}
  - {model_args: {knockout: control, knockout_layers: 67-100%}}
  - {model_args: {knockout: inputs, knockout_layers: 67-100%}}
  - {model_args: {knockout: labels}}
  - {model_args: {knockout: control}}
  - {model_args: {knockout: inputs}}
