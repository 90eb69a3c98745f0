"""`icl-eval`."""

import re
import sys

import pytest
from typer.testing import CliRunner

from icl_tasks.cli.main import app, main
from icl_tasks.data.spec import dataset_specs
from icl_tasks.harness.catalogue import catalogue, group_configs
from icl_tasks.protocol.variants import VARIANTS, WORKED


def output(*arguments, color=False):
    result = CliRunner().invoke(app, arguments, color=color, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def section(text, title):
    return re.search(rf"--- {title}.* ---(?:\x1b\[0m)?\n((?s:.*?))\n(\S*\n--- |\Z)", text)[1]


def test_list_names_every_dataset_and_variant():
    assert {*dataset_specs(), "custom", *VARIANTS} <= set(output("list").split())


@pytest.mark.parametrize("overflow", ["drop", "tokens"])
@pytest.mark.parametrize("suffix", ["", "_channel"])
@pytest.mark.parametrize("variant", [n for n, row in VARIANTS.items() if row.kinds != WORKED])
def test_show_prints_what_the_model_is_sent(run, tiny, variant, suffix, overflow):
    name = f"icl_{variant}_sample{suffix}"
    _, lm = run(name, {"icl_seeds": 21, "max_length": 150, "icl_overflow": overflow})
    shown = output(
        *f"show {name} --example 2 --model_args pretrained={tiny},max_length=150".split(),
        *("--metadata", '{"icl_seeds": 21}', "--metadata", f"icl_overflow={overflow}"),
    )
    assert section(shown, "Prompt") == "".join(lm.pairs[4])
    assert (section(shown, "Changed") == "Nothing") == (variant == "gold_labels")


@pytest.mark.parametrize("suffix", ["", "_channel"])
def test_show_marks_the_changed_labels_and_nothing_else(tiny, suffix):
    name = f"icl_correct75_sample{suffix}"
    shown = output("show", name, "--metadata", f"tokenizer={tiny}", color=True)
    marked = re.findall(r"\x1b\[33m\x1b\[1m\s*(.*?)\x1b\[0m", shown, re.DOTALL)
    listed = re.findall(r"Demonstration \d+ label: '\w+' -> '(\w+)'", shown)
    assert len(marked) == 4
    assert marked == listed


def test_show_merges_repeated_flags(tiny):
    flags = f"--model_args pretrained={tiny} --model_args max_length=200"
    assert f"of 200 tokens ({tiny})" in output("show", "icl_gold_labels_sample", *flags.split())


def test_export_yamls_can_be_repeated(tmp_path):
    for _ in range(2):
        output("export-yamls", str(tmp_path / "new"))
    written = {path.stem for path in (tmp_path / "new").iterdir()}
    groups = (config["group"] for config in group_configs())
    assert written == {*catalogue(), *groups}


@pytest.fixture
def failure(monkeypatch):
    def failure(*arguments):
        monkeypatch.setattr(sys, "argv", ["icl-eval", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code

    return failure


def test_export_yamls_overwrites_nothing(failure, tmp_path):
    edited = tmp_path / "icl_no_labels_sst2.yaml"
    edited.write_text("mine")
    assert "nothing was written" in failure("export-yamls", str(tmp_path))
    assert (list(tmp_path.iterdir()), edited.read_text()) == ([edited], "mine")
    assert "Choose another folder" in failure("export-yamls", str(edited))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("icl_randm_labels_sst2", "Did you mean icl_random_labels_sst2?"),
        ("icl_no_demos_sample --apply_chat_template", "Name a chat model in --model_args"),
        ("icl_no_demos_sample --metadata icl_seeds=1 icl_score=sum", "or repeat the flag"),
        ("icl_no_demos_sample --apply_chat_template tools", "takes no template name"),
        (
            "icl_no_demos_sample --apply_chat_template --model_args chat_template_args=low",
            "must be a JSON object",
        ),
        ("icl_no_demos_sample --example 100", "--example must be below 100, not 100"),
        ("icl_no_demos_sample --metadata icl_seeds", "Cannot read --metadata 'icl_seeds'"),
        ("icl_no_demos_sample --metadata icl_sep=space", "no setting 'icl_sep'"),
    ],
)
def test_show_explains_bad_input(failure, tiny, arguments, message):
    assert message in failure("show", *arguments.split(), "--model_args", f"pretrained={tiny}")
