"""The one YAML reader, behind datasets, studies, thresholds and recipes."""

import pytest

from icl_tasks.data.spec import read_spec
from icl_tasks.data.yaml_file import MAX_BYTES, MAX_DEPTH, YamlSchema, read_validated, read_yaml
from icl_tasks.errors import IclError
from model_adapters.moattn.training.recipe import read_recipe

READERS = {
    "dataset": read_spec,
    "study or thresholds": lambda path: read_validated(path, YamlSchema, "a study"),
    "recipe": lambda path: read_recipe(str(path), {}),
}


def chain(first, link, length):
    """Each anchor's value is `link`, with `@` standing for the anchor before."""
    links = (f"k{n + 1}: &k{n + 1} {link.replace('@', f'*k{n}')}\n" for n in range(length))
    return f"k0: &k0 {first}\n{''.join(links)}"


REFUSED = {
    "repeated key": ("a: 1\nb: 2\na: 3", "line 3: the key a is there twice"),
    "repeated inner key": ("a: [{b: 1, 'b': 2}]", "the key b is there twice"),
    "list bomb": (chain("[x]", "[@, @, @, @]", 25), "aliases.*limit of 1 MB"),
    "merge bomb": (chain("{x: y}", "{<<: [@, @, @, @]}", 14), "aliases.*limit of 1 MB"),
    "text bomb": (chain("x" * 20_000, "[@, @, @, @]", 4), "aliases.*limit of 1 MB"),
    "deep aliases": (chain("[x]", "[@]", 600), "limit of 32 levels"),
    "alias of itself": ("a: &a [*a]", "limit of 32 levels"),
    "deep lists": ("a: " + "[" * 200_000, "limit of 32 levels"),
    "deep blocks": ("- " * 200_000, "limit of 32 levels"),
    "huge": ("#" * (MAX_BYTES + 1), "limit of 1 MB"),
    "two documents": ("a: 1\n---\nb: 2", "not valid YAML"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "own.yaml").write_text(text)
        return tmp_path / "own.yaml"

    return save


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("fault", REFUSED)
def test_every_kind_of_file_is_refused_alike(saved, reader, fault):
    text, message = REFUSED[fault]
    with pytest.raises(IclError, match=message):
        READERS[reader](saved(text))


def test_scalars_are_text_unless_typed(saved):
    path = saved("[no, 013, null, 1.10]")
    assert read_yaml(path) == ["no", "013", "null", "1.10"]
    assert read_yaml(path, typed=True) == [False, 13, None, 1.1]


def test_anchors_and_merge_keys_work(saved):
    assert read_yaml(saved("a: &w [x, y]\nb: *w")) == {"a": ["x", "y"], "b": ["x", "y"]}
    merged = read_yaml(saved("a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: *b}"), typed=True)
    assert merged["b"] == merged["c"] == {"x": 1, "y": 3}


def test_nesting_at_the_limit_is_read(saved):
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert str(read_yaml(saved(text))) == text
