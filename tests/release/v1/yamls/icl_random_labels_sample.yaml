# To vary this task, copy the file, rename `task`, remove `tag`, and add num_fewshot or metadata.
class: !function icl_tasks.harness.task.IclTask
task: icl_random_labels_sample
base_task: icl_random_labels_sample
tag:
- icl_all_sample
- icl_all_sample_direct
