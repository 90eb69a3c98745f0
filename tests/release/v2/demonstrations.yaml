version: 1
datasets: [sample]
variants: [gold_labels, random_labels]
conditions:
  - {icl_select: bm25}
  - {icl_order: by_label}
  - {icl_vary: order}
  - {icl_vary: format}
