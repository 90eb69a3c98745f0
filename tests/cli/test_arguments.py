"""`--model_args`, `--metadata` and `--set`."""

import pytest
from typer.testing import CliRunner

from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.study.arguments import parse_pairs


def test_values_are_merged_and_a_key_may_repeat_its_value():
    values = ["a=1,b=[1,2],a=1", ' {"b": [1, 2], "c": {"a": 2}}', "batch_size=4", ""]
    merged = parse_pairs("--flag", values, batch_size="4", device="cpu", limit=None)
    assert merged == {"a": 1, "b": [1, 2], "c": {"a": 2}, "batch_size": 4, "device": "cpu"}


def test_a_pairs_value_may_be_a_json_object():
    merged = parse_pairs("--flag", ['a=x.csv,b={"0": "no, a=b", "1": false}', 'c={"d": 1}'])
    assert merged == {"a": "x.csv", "b": {"0": "no, a=b", "1": False}, "c": {"d": 1}}


@pytest.mark.parametrize(
    "values",
    [
        ["token=SECRET1,b=1,token=SECRET2"],
        ["token=SECRET1", "token=SECRET2"],
        ['{"token": "SECRET1", "token": "SECRET2"}'],
        ['{"header": {"token": "SECRET1", "token": "SECRET2"}}'],
        ['{"token": "SECRET1"}', "token=SECRET2"],
    ],
)
def test_a_key_with_two_values_is_refused_and_neither_is_shown(values, caplog):
    with pytest.raises(IclError, match=r"^token is given twice for --flag") as refusal:
        parse_pairs("--flag", values)
    assert "SECRET" not in f"{refusal.value}{caplog.text}"


@pytest.mark.parametrize("value", ["a", "[1]", '[{"a": 1}]', "{'a': 1}", "a={"])
def test_what_is_neither_pairs_nor_an_object_is_refused(value):
    with pytest.raises(IclError, match=r"^Cannot read --flag"):
        parse_pairs("--flag", [value])


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("run quick --output_path o --model_args pretrained=a,pretrained=b", "pretrained"),
        ("run quick --output_path o --model_args pretrained=a,device=mps --device cpu", "device"),
        ("run quick --output_path o --metadata icl_seeds=1 --metadata icl_seeds=2", "icl_seeds"),
        ("show icl_no_demos_sample --model_args pretrained=a,pretrained=b", "pretrained"),
        ("train small --output_path o --data d --eta 0.5 --set steps=1 --set steps=2", "steps"),
        ("train small --output_path o --data d --eta 0.5 --set limit=1 --limit 2", "limit"),
    ],
)
def test_each_command_refuses_a_key_with_two_values(command, key):
    with pytest.raises(IclError, match=f"^{key} is given twice"):
        CliRunner().invoke(app, command.split(), catch_exceptions=False)
