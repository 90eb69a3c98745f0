"""The dual metrics and the log's format, on made-up activations."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from helpers.activation_logs import MODEL, SETTINGS, noise, write
from icl_tasks.analysis.dual import analyse, find_logs
from icl_tasks.analysis.dual.form import after_descent, linear_attention, split_head
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import Activations, open_log, write_log
from icl_tasks.experiments.dual.summary import by_layer

KEYS = [
    *("acc_zsl", "acc_ft", "acc_icl", "rec2ftp", "simaou", "simaou_random", "simam_before"),
    *("simam_after", "kendall", "kendall_random", "simaou_raw", "simam_delta"),
]


@pytest.fixture
def logs(tmp_path):
    for setting, right in {"zsl": "00001" * 20, "ft": "11101" * 20, "icl": "10011" * 20}.items():
        write(tmp_path / "acts", setting, right)
    return tmp_path / "acts"


def test_independent_noise_scores_a_quarter_when_scaled_and_nothing_when_not():
    rng = np.random.default_rng(0)
    h = rng.standard_normal((2, 50_000))
    icl, ft = (noise(rng, h=h + 3**0.5 * rng.standard_normal(h.shape)) for _ in range(2))
    found = by_layer(noise(rng, h=h), icl, ft, rng)
    assert found["simaou"] == pytest.approx([0.25, 0.25], abs=0.02)
    assert found["simaou_raw"] == pytest.approx([0, 0], abs=0.02)
    assert found["simaou_random"] == pytest.approx([0, 0], abs=0.02)


def test_the_random_baselines_ignore_ft():
    rng = np.random.default_rng(0)
    zsl, icl = (noise(rng, width=9000, to_demos=rng.standard_normal((2, 9000))) for _ in range(2))
    found = by_layer(zsl, icl, icl, rng)
    for key in ("simaou_random", "kendall_random"):
        assert found[key] == pytest.approx([0, 0], abs=0.03)


def test_equal_updates_score_one_and_opposite_ones_minus_one():
    rng = np.random.default_rng(0)
    zsl, icl = noise(rng), noise(rng)
    same = by_layer(zsl, icl, icl, rng)
    for key in ("simaou", "simaou_raw", "simam_after", "simam_delta", "kendall"):
        assert same[key] == pytest.approx([1, 1])
    mirrored = noise(rng, h=2 * zsl.h - icl.h, m=2 * zsl.m - icl.m, to_demos=-icl.to_demos)
    for key in ("simaou_raw", "simam_delta", "kendall"):
        assert by_layer(zsl, icl, mirrored, rng)[key] == pytest.approx([-1, -1])


def test_a_change_by_rounding_alone_is_no_update():
    rng = np.random.default_rng(0)
    zsl = noise(rng)
    rounded = noise(rng, h=np.nextafter(zsl.h, 9), m=np.nextafter(zsl.m, 9))
    found = by_layer(zsl, noise(rng), rounded, rng)
    assert np.isnan([found[key] for key in ("simaou", "simaou_raw", "simam_delta")]).all()


def test_a_head_that_barely_moves_counts_with_its_layer():
    rng = np.random.default_rng(0)
    h, m, step = rng.normal(size=(1, 8)), rng.normal(size=(1, 2, 8)), rng.normal(size=(1, 2, 8))

    def found(m):
        return Activations(h, m, np.empty((1, 0)), np.zeros(2), np.array([True, False]))

    tuned = m + step * [[[1], [-1e-6]]]
    metrics = by_layer(found(m), found(m + step), found(tuned), rng)
    assert metrics["simam_delta"] == pytest.approx([0], abs=1e-6)  # the mean of 1 and -1


def test_tokens_outside_a_window_and_heads_that_a_layer_lacks_do_not_count():
    rng = np.random.default_rng(0)
    whole = [noise(rng) for _ in range(3)]
    cut = [noise(rng, h=a.h, m=a.m[:, :2, 1:], to_demos=a.to_demos[:, 4:]) for a in whole]
    first = by_layer(*whole, rng)
    for each in whole:
        each.m[1, :, 0], each.m[1, 2] = -np.inf, np.nan
    whole[1].to_demos[1, :4] = -np.inf
    found, second = by_layer(*whole, rng), by_layer(*cut, rng)
    for key in ("simam_before", "simam_after", "simam_delta", "kendall"):
        assert found[key] == pytest.approx([first[key][0], second[key][1]])
        assert first[key][1] != pytest.approx(second[key][1])


def test_a_log_of_version_1_goes_with_later_ones_and_can_be_written_again(logs):
    expected = analyse(logs)[0].means
    write(logs, "icl", "10011" * 20, version=1)
    assert analyse(logs)[0].means == expected
    manifest = open_log(logs / "sst2/icl").manifest
    write_log(logs, manifest.model_copy(update={"version": 2}), 2, [])
    assert analyse(logs)[0].means == expected


def test_accuracies_and_recall_with_their_intervals(logs):
    (result,) = analyse(logs)
    assert [result.means[key] for key in KEYS[:4]] == pytest.approx([0.2, 0.8, 0.6, 1 / 3])
    recall = result.overall["rec2ftp"]
    assert (recall.low, recall.high) == pytest.approx(
        (0.2273, 0.4594), abs=1e-4
    )  # Wilson, 20 of 60
    assert result.means["simaou"] == pytest.approx(
        np.mean([i.mean for i in result.by_layer["simaou"]])
    )
    assert all(found.low < found.mean < found.high for found in result.overall.values())


def test_repeating_the_outcomes_under_more_seeds_narrows_no_interval(logs, tmp_path):
    for setting, right in {"zsl": "00001" * 20, "ft": "11101" * 20, "icl": "10011" * 20}.items():
        write(tmp_path / "more", setting, right, seeds=(1, 2, 3))
    one, three = (analyse(folder)[0].overall["rec2ftp"] for folder in (logs, tmp_path / "more"))
    assert three.low <= one.low < one.high <= three.high


def test_json_prints_only_the_means_and_writes_nothing(logs):
    for setting in ("zsl", "icl", "ft"):
        write(logs, setting, dataset="cb")
    printed = json.loads(CliRunner().invoke(app, ["dual", str(logs), "--json"]).stdout)
    assert {dataset: list(row) for dataset, row in printed.items()} == {"cb": KEYS, "sst2": KEYS}
    assert printed["cb"]["rec2ftp"] is None
    assert sorted(path.name for path in logs.iterdir()) == ["cb", "sst2"]


def test_the_tables_and_the_plot_keep_a_model_s_name_as_text(logs):
    output = CliRunner().invoke(app, ["dual", str(logs)], catch_exceptions=False).stdout
    assert MODEL["name"] in output
    assert "0.333" in output
    assert MODEL["name"] in (logs / "figures/by_layer.svg").read_text()
    stored = json.loads((logs / "dual.json").read_text())
    assert len(stored["datasets"]["sst2"]["by_layer"]["kendall"]) == 2
    assert find_logs(logs.parent) == [logs]
    assert len(analyse(logs)) == 1


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


SHARD = "sst2/icl/seed2-0064.safetensors"
FAULTS = {
    "lacks 36 of 100 examples": lambda root: (root / SHARD).unlink(),
    "is damaged .SafetensorError": lambda root: edit(root / SHARD, lambda b: b[:-9]),
    "does not match its checksum": lambda root: edit(root / SHARD, lambda b: b[:-999] + bytes(999)),
    "Run icl_dual_ft_sst2": lambda root: shutil.rmtree(root / "sst2/ft"),
    "manifest.json is damaged": lambda root: edit(root / "sst2/ft/manifest.json", lambda b: b[:50]),
    "format version 3": lambda root: edit(
        root / "sst2/ft/manifest.json", lambda b: b.replace(b'"version": 2', b'"version": 3')
    ),
    "not of the run that its manifest": lambda root: shutil.copy(root / SHARD, root / "sst2/ft"),
    "has the wrong types": lambda root: edit(root / SHARD, lambda b: b.replace(b"F32", b"I32", 1)),
    "damaged .seeds: Field required": lambda root: edit(
        root / "sst2/ft/manifest.json", lambda b: b.replace(b'"seeds"', b'"seed"')
    ),
    "old holds logs of sst2": lambda root: shutil.copytree(root / "sst2", root / "old"),
    "holds no activation logs": lambda root: shutil.rmtree(root),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_log_that_is_not_whole_is_refused_with_the_cause(message, logs):
    FAULTS[message](logs)
    with pytest.raises(IclError, match=message):
        analyse(logs)


def test_unfinished_logs_of_a_user_s_file_name_a_task_that_exists(tmp_path):
    write(tmp_path, "zsl", dataset="tickets", settings=SETTINGS | {"dataset": "custom"})
    with pytest.raises(IclError, match="Run icl_dual_icl_custom with"):
        analyse(tmp_path)


def test_the_hidden_files_of_a_copy_from_macos_are_no_shards(logs):
    (logs / "sst2/icl/._seed2-0000.safetensors").write_bytes(b"\0\5\26\7")
    assert len(open_log(logs / "sst2/icl").places) == 100


@pytest.mark.parametrize("part", ["..", "sst2", "sst2/icl", "sst2/icl/manifest.json"])
def test_a_path_around_the_logs_leads_to_them(part, logs):
    with pytest.raises(IclError, match=re.escape(f"Did you mean {logs}?")):
        analyse((logs / part).resolve())


@pytest.mark.parametrize(
    ("setting", "changes", "cause"),
    [
        ("zsl", {"model": MODEL | {"sha256": "b"}}, "the model's sha256"),
        ("zsl", {"right": "111"}, "examples"),
        ("ft", {"seeds": (3,)}, "seeds"),
        ("ft", {"demonstrations": [[("a", "c")]]}, "demonstrations"),
        ("icl", {"settings": SETTINGS | {"evaluation_sha256": "c"}}, "evaluation_sha256"),
    ],
)
def test_logs_of_different_runs_are_neither_mixed_nor_overwritten(
    setting, changes, cause, tmp_path
):
    for own in ("zsl", "icl", "ft"):
        write(tmp_path, own, **changes if own == setting else {})
    with pytest.raises(IclError, match=f"different runs: they differ in {cause}"):
        analyse(tmp_path)
    with pytest.raises(IclError, match=f"differs from this one in {cause}"):
        write(tmp_path, setting)


def test_datasets_of_different_models_share_no_table(logs):
    for setting in ("zsl", "icl", "ft"):
        write(logs, setting, dataset="cb", model=MODEL | {"untrained": True})
    with pytest.raises(IclError, match="the model's untrained"):
        analyse(logs)


@given(st.integers(0, 999), st.integers(1, 12), st.data())
def test_a_head_splits_into_zero_shot_weights_and_an_update(seed, tokens, data):
    rng, shown = np.random.default_rng(seed), data.draw(st.integers(0, tokens))
    values, keys, query = (rng.standard_normal(s) for s in ((tokens, 5), (tokens, 3), 3))
    head = split_head(values, keys, shown)
    direct = sum(value * (key @ query) for value, key in zip(values, keys, strict=True))
    assert head(query) == pytest.approx(direct)
    assert head.w_zsl @ query == pytest.approx(
        linear_attention(values[shown:], keys[shown:], query)
    )


def test_gradient_steps_are_linear_attention_over_the_training_inputs():
    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 5, bias=False, dtype=torch.float64)
    start, optimiser = (
        layer.weight.detach().numpy().copy(),
        torch.optim.SGD(layer.parameters(), 0.1),
    )
    inputs, errors = torch.randn(7, 3, dtype=torch.float64), []
    for target, row in enumerate(inputs[:6]):
        optimiser.zero_grad()
        (output := layer(row)).retain_grad()
        torch.nn.functional.cross_entropy(output, torch.tensor(target % 5)).backward()
        errors.append(-0.1 * output.grad.numpy())
        optimiser.step()
    dual = after_descent(start, inputs[:6].numpy(), np.array(errors), inputs[6].numpy())
    assert dual == pytest.approx(layer(inputs[6]).detach().numpy())
