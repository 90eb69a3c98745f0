thresholds:
  - task: icl_gold_labels_*
    at_least: 0.01
  - {task: icl_no_demos_sample, at_least: 0.01, metric: acc, num_fewshot: 0, exact: true}
