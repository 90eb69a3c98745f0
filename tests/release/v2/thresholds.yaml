thresholds: [{task: icl_*, at_least: 0}]
