"""The out-of-distribution sentences."""

from pathlib import Path

import pytest

from icl_tasks.data.corpus import load_corpus, wikitext_sentences
from icl_tasks.errors import IclError


@pytest.mark.parametrize(
    ("row", "sentences"),
    [
        (" = = A heading . = = \n", []),
        (" A list item \n", []),
        (
            " Dr. Ames 's well @-@ known boat ( 3 @.@ 5 m ) cost $ 1 @,@ 200 . Did it sink ? \n",
            ["Dr. Ames's well-known boat (3.5 m) cost $1,200.", "Did it sink?"],
        ),
        (
            ' She said : " Stop . Go home . " " Why " was the boys \' answer . \n',
            ['She said: "Stop. Go home."', '"Why" was the boys\' answer.'],
        ),
    ],
)
def test_wikitext_becomes_prose(row, sentences):
    assert list(wikitext_sentences(row)) == sentences


def test_the_real_wikitext_corpus(data_dir):
    sentences = load_corpus(None, Path(data_dir)).sentences
    assert len(sentences) > 15_000
    assert not [s for s in sentences if "@-@" in s or " , " in s or s.endswith(" .")]


CLEAN = "Café one.\n“Two” {x}\nThree\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        (CLEAN.replace("\n", " \n\n") + "Three").encode(),
    ],
)
def test_a_corpus_file_as_people_save_it(tmp_path, content):
    (tmp_path / "corpus.txt").write_bytes(content)
    corpus = load_corpus(tmp_path / "corpus.txt", None)
    assert corpus.sentences == ("Café one.", "“Two” {x}", "Three")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read .*corpus.txt"),
        (b"", "has 0 distinct sentences, fewer than k = 16"),
        (CLEAN.encode() * 50 + b"\xe9\n", "line 151, is not UTF-8.*icl_encoding"),
        pytest.param(b"One\n" + b"a" * 250_001, "line 2, .*limit is 250,000", id="long"),
        ("One\nTwo\n".encode("utf-16-le"), "not a plain text file"),
    ],
)
def test_a_bad_corpus_file(run, tmp_path, content, message):
    if content is not None:
        (tmp_path / "corpus.txt").write_bytes(content)
    with pytest.raises(IclError, match=message):
        run("icl_ood_inputs_sample", {"icl_ood_corpus": str(tmp_path / "corpus.txt")})


def test_the_users_corpus_supplies_the_inputs(run, tmp_path):
    (tmp_path / "corpus.txt").write_text("Alpha\nBeta\n")
    metadata = {"icl_ood_corpus": str(tmp_path / "corpus.txt")}
    _, lm = run("icl_ood_inputs_sample", metadata, num_fewshot=2)
    assert all("Alpha\n" in context and "Beta\n" in context for context, _ in lm.pairs)
