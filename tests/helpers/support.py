"""Tiny models, a deterministic stand-in back end, and short ways to run a task."""

import csv
import zlib

import datasets
import torch
import yaml
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.tasks import TaskManager
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

from icl_tasks.data.spec import BUNDLE

END = "<|end|>"
VOCABULARY = 1000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train_tokenizer(*, merges_newline=False, template=None):
    """A small byte-level BPE. With `merges_newline` it has the token ".\\n", as Qwen's does."""
    tokenizer = Tokenizer(models.BPE())
    pattern = r" ?\p{L}+| ?[^\s\p{L}]+" + (r"\n*" if merges_newline else "") + r"|\s+(?!\S)|\s+"
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([(BUNDLE / "sample/pool.tsv").read_text()], trainer)
    if template:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=template, special_tokens=[(END, 0)]
        )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=END, eos_token=END)


def tiny_model(model_type="gpt2", *, seed=0, window=1024, attention=None, **overrides):
    """Random weights, large enough that a wrong mask or position changes the scores."""
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": window,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "pad_token_id": None,
    }
    optional = {
        "num_key_value_heads": 2,
        "head_dim": 8,
        "rotary_dim": 4,
        "intermediate_size": 48,
        "moe_intermediate_size": 16,
        "ffn_dim": 48,
        "word_embed_proj_dim": 32,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    }
    default = AutoConfig.for_model(model_type).to_dict()
    sizes |= {key: value for key, value in optional.items() if key in default}
    config = AutoConfig.for_model(model_type, **sizes | overrides)
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.3)
    return model.eval()


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class StandIn(TemplateLM):
    """Tokenises by the harness's own code, keeps what it was asked, and scores by a rule."""

    eot_token_id = 0

    def __init__(self, tokenizer, rule=None):
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(tokenizer)
        self.rule = rule or (lambda pair, _: -1 - zlib.crc32("".join(pair).encode()) / 2**28)
        self.seen = []

    @property
    def pairs(self):
        return [pair for pair, _, _ in self.seen]

    @property
    def tokenizer_name(self):
        return "stand-in"

    def tok_encode(self, string, add_special_tokens=None, **_):
        return self.tokenizer.encode(string, add_special_tokens=add_special_tokens is not False)

    def _loglikelihood_tokens(self, requests, **_):
        self.seen += requests
        return [(self.rule(pair, scored), False) for pair, _, scored in requests]

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError

    def generate_until(self, requests):
        raise NotImplementedError


def evaluate(lm, tasks, metadata, **arguments):
    manager = TaskManager(include_defaults=False, metadata=metadata)
    tasks = [tasks] if isinstance(tasks, str) else tasks
    return simple_evaluate(model=lm, tasks=tasks, task_manager=manager, **arguments)


def load_task(name, **metadata):
    return TaskManager(include_defaults=False, metadata=metadata).load(name)["tasks"][name]


def as_requests(arguments, kind="loglikelihood"):
    return [Instance(kind, {}, tuple(args), index) for index, args in enumerate(arguments)]


def write_sst2(data_dir, sentences, labels):
    """An offline copy in the Hub's layout, with the same rows in both splits."""
    folder = data_dir / "nyu-mll/glue"
    folder.mkdir(parents=True, exist_ok=True)
    card = {"configs": [{"config_name": "sst2", "data_dir": "sst2"}]}
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    rows = datasets.Dataset.from_dict({"sentence": sentences, "label": labels})
    for split in ("train", "validation"):
        rows.to_parquet(folder / f"sst2/{split}-00000-of-00001.parquet")
    return str(data_dir)


def write_csv(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return str(path)


class DeafToPositions(GPT2LMHeadModel):
    def forward(self, input_ids, position_ids=None, **arguments):
        return super().forward(input_ids, **arguments)


def recast(kind):
    model = tiny_model()
    model.__class__ = kind
    return model
