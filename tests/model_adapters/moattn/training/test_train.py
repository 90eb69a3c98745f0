"""`icl-eval train`, from a text file to the two tables."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from typer.testing import CliRunner

import icl_tasks
from helpers.support import save, tiny_model
from icl_tasks.analysis.intervals import DIFFERENCE, interval
from icl_tasks.cli.main import app
from icl_tasks.data.spec import BUNDLE
from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import (
    find_momentum,
    momentum_tables,
    read_momentum,
)
from model_adapters.moattn import with_momentum
from model_adapters.moattn.training import loop, scoring
from model_adapters.moattn.training.loop import Machine
from model_adapters.moattn.training.models import load
from model_adapters.moattn.training.scoring import Scores, compare_accuracy

TASK = "icl_gold_labels_sample"
TEXT = BUNDLE / "sample/evaluation.tsv"
MODEL = {"family": "gpt2", "layers": 1, "width": 16, "feed_forward": 16, "tokenizer": 400}
RECIPE = {
    "window": 64,
    "batch": 4,
    "steps": 6,
    "learning_rate": 0.03,
    "dropout": 0.1,
    "num_fewshot": 1,
}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    text = shutil.copy(TEXT, tmp_path_factory.mktemp("text") / "text.txt")

    def train(folder, *flags, data=text, model=MODEL, **changes):
        recipe = json.dumps({**model, **RECIPE, "tasks": [], **changes})
        command = ["train", "small", "--data", data, "--output_path", folder, "--set", recipe]
        command += ["--eta", "0.5", "--device", "cpu", *flags]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout

    return train


WHOLE = ("--eta", "0,0.5", "--seeds", "0,1", "--limit", "6")


@pytest.fixture(scope="module")
def finished(train, tmp_path_factory):
    """The folder of a whole study, and what the command printed."""
    folder = tmp_path_factory.mktemp("twins")
    return folder, train(folder, *WHOLE, tasks=[TASK])


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


@pytest.fixture
def steps(monkeypatch):
    """The number of each training step that is taken."""
    taken, step = [], loop.Learner.step
    monkeypatch.setattr(
        loop.Learner,
        "step",
        lambda self, *args: taken.append(len(self.losses)) or step(self, *args),
    )
    return taken


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def weights(folder):
    return torch.cat([w.flatten() for w in load_file(folder / "model.safetensors").values()])


def test_twins_differ_in_eta_alone(finished):
    plain, zero, half, other = (
        weights(finished[0] / name)
        for name in ("seed-0/plain", "seed-0/eta-0.0", "seed-0/eta-0.5", "seed-1/plain")
    )
    torch.testing.assert_close(zero, plain, atol=1e-5, rtol=0)
    assert (half - plain).abs().max() > 0.01
    assert (other - plain).abs().max() > 0.01


def test_the_tables_hold_the_scores_of_the_saved_models(finished):
    folder, printed = finished
    (path,) = find_momentum(folder.parent / folder.name)
    results = read_momentum(path)
    rows = {row.measure: row for row in results.perplexity + results.accuracy if row.eta == 0.5}
    assert list(rows) == ["training", "held-out, 16", "held-out, 32", "held-out, 64", TASK]
    for name, side in (("plain", "plain"), ("eta-0.5", "momentum")):
        model = folder / "seed-1" / name
        alone = icl_tasks.evaluate(model, TASK, num_fewshot=1, limit=6).scores[TASK]["acc"]
        assert getattr(rows[TASK], side)[1] == pytest.approx(alone)
        first, *_, last = np.loadtxt(model / "losses.txt")
        assert getattr(rows["training"], side)[1] == pytest.approx(math.exp(last))
        assert getattr(rows["held-out, 64"], side)[1] < 0.8 * math.exp(first)
    for row in (row for table in momentum_tables(results) for row in table.rows):
        assert " ".join(cell.text for cell in row) in " ".join(printed.split())


def test_a_second_run_only_prints(train, finished, folder, steps, monkeypatch):
    monkeypatch.delattr(scoring, "load")
    assert train(folder, *WHOLE, tasks=[TASK]) == finished[1]
    assert steps == []
    assert files(folder) == files(finished[0])


def test_denormal_numbers_are_0_only_while_the_command_runs(train, tmp_path, monkeypatch):
    tiny, products, step = torch.tensor(1e-20), [], loop.Learner.step
    monkeypatch.setattr(
        loop.Learner, "step", lambda *args: products.append((tiny * tiny).item()) or step(*args)
    )
    train(tmp_path)
    assert set(products) == {0}
    assert tiny * tiny > 0


def test_a_new_eta_or_limit_does_only_what_is_missing(train, folder, steps):
    train(folder, "--eta", "0.9", "--limit", "2", tasks=[TASK])
    assert steps == list(range(6))
    assert sorted(np.load(p).shape[1] for p in folder.glob("seed-0/plain/*/icl_*")) == [2, 6]
    assert read_momentum(folder / "momentum.json").settings["tasks"][TASK]["examples"] == 2


def test_other_settings_or_data_are_refused(train, finished, folder, tmp_path, monkeypatch):
    with pytest.raises(IclError, match="steps was 6, and is now 7"):
        train(folder, steps=7)
    (tmp_path / "text.txt").write_text(TEXT.read_text() + "More.")
    with pytest.raises(IclError, match="the content of data has changed"):
        train(folder, data=tmp_path / "text.txt")
    with pytest.raises(IclError, match="batch_size was 4, and is now 2"):
        train(folder, "--eta", "0.9", "--batch_size", "2")
    monkeypatch.setattr(Machine, "precision", torch.bfloat16)
    with pytest.raises(IclError, match=r"precision was torch\.float32"):
        train(folder, "--eta", "0.9")
    assert files(folder) == files(finished[0])


def test_a_kill_at_every_write_changes_no_bit(train, finished, tmp_path, steps, monkeypatch):
    """Each run completes one write, and dies in the next, whose half-made files stay behind."""
    replace, writes, debris = Path.replace, [], []
    out, kept = tmp_path / "out", tmp_path / "at the kill"

    def dying(part, target):
        writes.append(target)
        if len(writes) < 2:
            return replace(part, target)
        for file in filter(Path.is_file, (part, *part.rglob("*"))):
            file.write_bytes(file.read_bytes()[:20])
        shutil.copytree(out, kept)
        debris.append(target.name)
        raise Killed

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "_TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(Path, "replace", dying)
    while not (out / "momentum.json").exists():
        writes.clear()
        try:
            train(out)
        except Killed:
            shutil.rmtree(out)
            kept.rename(out)
    assert {"tokens", "plain.checkpoint", "eta-0.5"} < set(debris)
    assert len(steps) == 2 * 2 * 6  # each is lost once
    for name in ("plain/model.safetensors", "eta-0.5/model.safetensors", "eta-0.5/losses.txt"):
        assert (out / "seed-0" / name).read_bytes() == (finished[0] / "seed-0" / name).read_bytes()
    assert not [*out.rglob("*checkpoint*"), *out.rglob("*.part")]


def test_a_learned_twin_is_seeded_trained_resumed_and_reported(train, tmp_path, monkeypatch):
    flags, whole, resumed = ("--eta", "learned", "--seeds", "3"), tmp_path / "a", tmp_path / "b"
    printed = train(whole, *flags)
    assert {row.eta for row in read_momentum(whole / "momentum.json").perplexity} == {"learned"}
    assert "learned" in printed
    start = with_momentum(load(whole / "initial/3"), "learned", seed=3).state_dict()
    trained = load(whole / "seed-3/eta-learned").state_dict()
    for name in ("transformer.h.0.attn.decay_logits", "transformer.h.0.attn.gains"):
        assert 0.01 < (trained[name] - start[name]).abs().max() < 6 * RECIPE["learning_rate"]

    save_state = loop.Learner.save

    def dying(learner, path):
        save_state(learner, path)
        if "learned" in path.name and len(learner.losses) == 3:
            raise Killed

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "_TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(loop.Learner, "save", dying)
    with pytest.raises(Killed):
        train(resumed, *flags)
    assert train(resumed, *flags) == printed
    assert files(resumed / "seed-3") == files(whole / "seed-3")


def test_twins_can_start_from_a_pretrained_model(train, tiny, tmp_path):
    train(tmp_path, model={"pretrained": tiny}, steps=1, learning_rate=1e-4)
    moved = (weights(tmp_path / "seed-0/eta-0.5") - weights(Path(tiny))).abs().max()
    assert 0.5e-4 < moved < 2e-4


def test_a_pretrained_model_must_be_whole(train, tokenizer, tmp_path):
    damaged = save(tmp_path / "damaged", tiny_model(), tokenizer)
    Path(damaged, "model.safetensors").write_bytes(b"cut short")
    faults = {
        "Cannot load the weights": damaged,
        "lacks lm_head": save(tmp_path / "headless", tiny_model("llama").model, tokenizer),
        "embeddings for 300": save(tmp_path / "narrow", tiny_model(vocab_size=300), tokenizer),
    }
    for message, name in faults.items():
        with pytest.raises(IclError, match=message):
            train(tmp_path / "out", model={"pretrained": name})


def test_the_output_is_no_part_of_the_data_or_the_model_around_it(train, tiny, tmp_path, steps):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    shutil.copy(TEXT, tmp_path / "text.txt")
    for _ in range(2):
        train(tmp_path / "out", data=tmp_path, model={"pretrained": str(tmp_path)}, steps=1)
        (tmp_path / "scores").mkdir(exist_ok=True)  # as in a twin that is measured later
        (tmp_path / "scores/held_out.npy").write_bytes(b"more")
    assert steps == [0, 0]


def test_a_momentum_model_is_no_start_for_a_plain_twin(train, finished, tmp_path):
    with pytest.raises(IclError, match="Twins start from a plain model"):
        train(tmp_path, model={"pretrained": str(finished[0] / "seed-0/eta-0.5")})


@pytest.mark.parametrize("learning_rate", [30, 1e30])
def test_a_diverging_loss_is_an_error(train, tmp_path, learning_rate):
    with pytest.raises(IclError, match=r"seed-0/plain has diverged.*Lower learning_rate"):
        train(tmp_path, learning_rate=learning_rate)
    assert not (tmp_path / "seed-0/plain").exists()


def test_faults_come_before_training_and_leave_the_folder_usable(train, tmp_path, steps):
    (tmp_path / "short.txt").write_text("Too little.")
    with pytest.raises(IclError, match="too short"):
        train(tmp_path / "out", data=tmp_path / "short.txt")
    with pytest.raises(IclError, match="twice"):
        train(tmp_path / "out", *["--data", tmp_path / "short.txt"] * 2)
    with pytest.raises(IclError, match="Did you mean"):
        train(tmp_path / "out", tokenizer=300, tasks=["icl_gold_label_sample"])
    unranked = ("icl_dual_icl_sample", "icl_curve_gold_labels_sample", "icl_task_vector_sample")
    for task in (*unranked, "icl_gold_labels_custom"):
        with pytest.raises(IclError, match=f"cannot score {task}"):
            train(tmp_path / "out", tokenizer=300, tasks=[task])
    with pytest.raises(IclError, match="raise window or change tasks"):  # the first query fits
        train(tmp_path / "out", tokenizer=300, tasks=[TASK], window=48)
    with pytest.raises(IclError, match="holds other files"):
        train(tmp_path)
    with FileLock(tmp_path / "out/.lock"), pytest.raises(IclError, match="Another run"):
        train(tmp_path / "out")
    assert steps == []
    train(tmp_path / "out")
    assert json.loads((tmp_path / "out/seed-0/plain/config.json").read_text())["vocab_size"] == 400


@pytest.mark.parametrize(
    "flag",
    [
        "--eta=1",
        "--eta=nan",
        "--eta=learnt",
        "--eta=learned,learned",
        "--eta=0.5,0.50",
        "--seeds=-1",
        "--seeds=0.5",
        "--device=abacus",
    ],
)
def test_a_bad_flag_is_named(train, tmp_path, flag):
    with pytest.raises(IclError, match=flag.partition("=")[0]):
        train(tmp_path, flag)


def test_the_difference_is_paired_and_momentum_minus_plain():
    draw = np.random.default_rng(0)
    plain = (draw.random((2, 5, 400)) < 0.5).astype(float)
    momentum = np.maximum(plain, draw.random(plain.shape) < 0.1)
    sides = [[Scores({}, {"a": s, "b": plain[0]}) for s in side] for side in (plain, momentum)]
    better, same, average = compare_accuracy(
        0.5, *sides, {name: {"dataset": name} for name in "ab"}
    )
    expected = interval((momentum[0] - plain[0] + momentum[1] - plain[1]) / 2, scale=DIFFERENCE)
    assert better.interval == pytest.approx((expected.low, expected.high))
    assert 0 < expected.low < np.mean(better.differences) < expected.high
    assert same.interval == pytest.approx((-3.69 / 400, 3.69 / 400), 0.01)  # no difference seen
    assert average.differences == pytest.approx(np.array(better.differences) / 2)
    # The task on which they never differ is the less certain, and makes half of the average.
    assert np.ptp(average.interval) == pytest.approx(np.ptp(same.interval) / 2, 0.01)


def test_the_average_gains_precision_from_other_examples_only():
    gain = (np.arange(400) % 4 == 0)[None].astype(float)
    plain, momentum = ([Scores({}, dict.fromkeys("ab", table))] for table in (0 * gain, gain))
    for second, narrowing in (("x", 1), ("y", math.sqrt(2))):
        records = {"a": {"dataset": "x"}, "b": {"dataset": second}}
        first, _, average = compare_accuracy(0.5, plain, momentum, records)
        assert np.mean(average.interval) == pytest.approx(0.25)
        assert np.ptp(first.interval) / np.ptp(average.interval) == pytest.approx(narrowing, 0.01)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"version": 2}', "format version 2"), ('{"version": 1}', "damaged"), ("{", "unreadable")],
)
def test_unknown_or_damaged_files_are_refused(train, folder, content, message):
    (folder / "momentum.json").write_text(content)
    with pytest.raises(IclError, match=message):
        read_momentum(folder / "momentum.json")
    (folder / "twins.json").write_text(content)
    with pytest.raises(IclError, match=message.replace("damaged", "trained otherwise")):
        train(folder)
