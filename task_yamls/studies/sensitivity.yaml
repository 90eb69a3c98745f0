# What moves a score most: the choice of demonstrations, their order, their format or their labels?
version: 1
datasets: [sst2, trec]
variants: [gold_labels, random_labels]
conditions:
  - {}
  - {icl_vary: order}
  - {icl_vary: format}
