# Does it matter which demonstrations are shown, and does a model copy from similar ones?
version: 1
datasets: [sst2, trec]
variants: [no_demos, gold_labels, random_labels]
conditions:
  - {}
  - {icl_select: balanced, variants: [gold_labels, random_labels]}
  - {icl_select: bm25, variants: [gold_labels, random_labels]}
