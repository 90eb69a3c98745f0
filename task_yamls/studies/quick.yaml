# A first look at whether a model uses the labels. The dataset is bundled, so it needs no download.
version: 1
datasets: [sample]
variants: [no_demos, gold_labels, random_labels]
methods: [direct]
num_fewshot: [16]
