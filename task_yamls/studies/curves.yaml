# Kossen et al. 2024: how does a prediction change with each further demonstration?
version: 1
datasets: [sst2, subj]
variants: [gold_labels, random_labels]
methods: [curve]
num_fewshot: [16]
limit: 200
conditions:
  - {}
  - {icl_flip_at: 8, variants: [gold_labels]}
