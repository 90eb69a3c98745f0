"""Small tasks in the harness's own YAML, and a way to have the harness run them as we do."""

import json
import zlib
from types import SimpleNamespace

import yaml
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager

from helpers.support import StandIn, load_task

COLOURS = ("red", "green", "blue", "grey and white")
CHAT = (
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}</>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
)

CHOICE = {
    "output_type": "multiple_choice",
    "description": "About {{topic}}.\n\n",
    "doc_to_text": "Question: {{question}}\nAnswer:",
    "doc_to_choice": "choices",
    "doc_to_target": "label",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}
LETTERS = CHOICE | {
    "doc_to_text": "{{question}}\nA. {{choices[0]}}\nB. {{choices[1]}}\nC. {{choices[2]}}\nAnswer:",
    "doc_to_choice": ["A", "B", "C"],
}
CLASSES = CHOICE | {"doc_to_choice": ["small", "medium", "very large"]}
LIKELIHOOD = {
    "output_type": "loglikelihood",
    "doc_to_text": "{{question}} It is",
    "doc_to_target": " {{choices[label]}}",
    "metric_list": [{"metric": "perplexity"}, {"metric": "acc"}],
}
WRITTEN = {
    "output_type": "generate_until",
    "doc_to_text": "Q: {{question}}\nA:",
    "doc_to_target": "{{choices[label]}}",
    "generation_kwargs": {"until": ["Q:", "\n\n"], "max_gen_toks": 12, "do_sample": False},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    "filter_list": [
        {"name": "word", "filter": [{"function": "regex", "regex_pattern": "(red|green|blue)"}]},
        {"name": "whole", "filter": [{"function": "remove_whitespace"}]},
    ],
}
for pipeline in WRITTEN["filter_list"]:
    pipeline["filter"].append({"function": "take_first"})


def rows(topic, start, count):
    return [
        {
            "topic": topic,
            "question": f"What colour is thing {n} of the {topic}?",
            "choices": [COLOURS[(n + i) % 4] for i in range(3)],
            "label": n * n // 3 % 3,
        }
        for n in range(start, start + count)
    ]


def write_task(folder, config=CHOICE, name="colours", pool=20, test=12, **changes):
    """Writes a task with its data, and gives the value of `icl_data` for it."""
    files = {}
    for split, part in {"train": rows(name, 0, pool), "test": rows(name, 100, test)}.items():
        files[split] = str(path := folder / f"{name}_{split}.jsonl")
        path.write_text("\n".join(map(json.dumps, part)))
    data = {"data_files": files, "cache_dir": str(folder / "cache")}
    source = {"dataset_path": "json", "dataset_kwargs": data}
    splits = {"training_split": "train", "test_split": "test"}
    return write_yaml(folder, name, {"task": name, **source, **splits, **config, **changes})


def write_yaml(folder, name, config):
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return f"harness:{folder / name}.yaml"


def write_group(folder, config=CHOICE, sizes=(4, 12, 8), weight_by_size=True, **changes):
    names = [f"part{n}" for n in range(len(sizes))]
    for name, size in zip(names, sizes, strict=True):
        write_task(folder, config, name, pool=5, test=size, **changes)
    metrics = [
        {"metric": m["metric"], "weight_by_size": weight_by_size} for m in config["metric_list"]
    ]
    group = {"group": "parts", "task": names, "aggregate_metric_list": metrics}
    return write_yaml(folder, "parts", group)


class Recorder(StandIn):
    """Also writes a text by a rule, has a chat template, and keeps requests' arguments."""

    def __init__(self, tokenizer, template=CHAT, write=None):
        super().__init__(tokenizer)
        self.tokenizer.chat_template, self.arguments = template, []
        self.write = write or (lambda context: " " + COLOURS[zlib.crc32(context.encode()) % 4])

    def loglikelihood(self, requests):
        self.arguments += [request.args for request in requests]
        return super().loglikelihood(requests, disable_tqdm=True)

    def generate_until(self, requests):
        self.arguments += [request.args for request in requests]
        return [self.write(request.args[0]) for request in requests]

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return self.tokenizer.apply_chat_template(
            chat_history,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
        )


def run_ours(lm, tiny, name, data, k=None, metadata=None, **flags):
    """Gives the scores, and the task."""
    task = load_task(name, pretrained=tiny, icl_data=data, **{"icl_seeds": 1} | (metadata or {}))
    if k is not None:
        task.set_config("num_fewshot", k)
    return _scores(evaluate(lm, {"tasks": {name: task}}, **flags)["results"][name]), task


def run_stock(lm, task, shown=(), **flags):
    """Runs a task as the harness does, after the pool rows `shown`."""
    pool = list(task.fewshot_docs())
    task.sampler = SimpleNamespace(sample=lambda **_: [pool[row] for row in shown])
    task.set_config("num_fewshot", len(shown))
    output = evaluate(lm, {"tasks": {task.task_name: task}}, bootstrap_iters=0, **flags)
    return _scores(output["results"][task.task_name])


def stock_task(data):
    manager = TaskManager(include_defaults=False)
    (task,) = manager.load(data.removeprefix("harness:"))["tasks"].values()
    return task


def _scores(results):
    return {
        key.removesuffix(",none").replace(",", ":"): value
        for key, value in results.items()
        if "," in key and "_stderr" not in key
    }
