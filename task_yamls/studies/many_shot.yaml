# Bertsch et al. 2024: do labels matter more with hundreds of demonstrations? It needs a long window.
version: 1
datasets: [banking77, trec]
variants: [no_demos, gold_labels, random_labels]
num_fewshot: [16, 64, 256]
metadata: {icl_overflow: error}
