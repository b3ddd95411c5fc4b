"""Where a text begins and ends: spaces, empty prompts, stop strings, lengths and whole characters."""

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import ctgen
from ctgen.methods.pplm import _bag_masks
from ctgen.models.transformer import TransformerLM
from tests import tiny

LM, METHODS = tiny.every_method()
GREEDY = ctgen.Sample(top_k=1)


def run(name, **options):
    guide, method = METHODS[name]
    return ctgen.generate(LM, guide, tiny.PROMPTS, tiny.TARGETS, method, max_new_tokens=6, **options)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_minimum_length_and_stops_at_a_string(name):
    long = run(name, min_new_tokens=5)
    assert all(len(result.token_ids) >= 5 and 0 not in result.token_ids[:5] for result in long)
    stops = [" ".join(result.text.split()[1:3]) for result in long]  # each spans two tokens
    for result in run(name, min_new_tokens=5, stop_strings=stops):
        uncut, shorter = (LM.continuation(LM.encode(result.prompt), result.token_ids[:n]) for n in (None, -1))
        assert not any(stop in text for stop in stops for text in (result.text, shorter))
        assert uncut.startswith(result.text)
        assert uncut == result.text or uncut[len(result.text) :].startswith(tuple(stops))


def test_texts_do_end_early_without_a_minimum():
    assert any(len(result.token_ids) < 5 for name in ("sample", "mcts", "fudge") for result in run(name))


@settings(max_examples=12)
@given(st.sampled_from("abcdefgh"), st.integers(0, 4), st.integers(0, 99))
def test_the_search_equals_the_textbook_and_its_guide_sees_no_further_than_the_stop(stop, least, seed):
    seen = []

    def guide(texts):
        seen.extend(texts)
        return tiny.hashed(texts)

    search = {"iterations": 6, "children": 4, "rollout": 3, "rollout_policy": "sample"}
    options = {"max_new_tokens": 4, "min_new_tokens": least, "stop_strings": stop, "seed": seed}
    ours, theirs = (
        ctgen.generate(LM, guide, ["p o", "n"], None, method(**search), **options)
        for method in (ctgen.PPLMCTS, ctgen.TextbookMCTS)
    )
    assert tiny.tokens(ours) == tiny.tokens(theirs)
    assert not any(stop in text for text in seen)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"min_new_tokens": 21}, "above the limit"),
        ({"stop_strings": [""]}, "not empty"),
        ({"guide_reads": "x"}, "reply"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ctgen.CtgenError, match=message):
        ctgen.generate(LM, None, "a", method=GREEDY, **options)


def test_an_empty_prompt_needs_a_start_token():
    with pytest.raises(ctgen.CtgenError, match="no start token"):
        ctgen.generate(LM, None, "", method=GREEDY)


def test_a_bag_of_words_in_sentencepiece_and_in_a_script_without_spaces():
    words = ["<end>", "<unk>", "▁", "▁cake", "▁soup"]
    core = Tokenizer(models.Unigram([(word, -1.0) for word in words], 1))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    lm = TransformerLM(
        LM.model, transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    )
    assert _bag_masks(ctgen.BagOfWords({"food": ["soup"]}), lm)[0].nonzero().tolist() == [[4]]
    with_word, without = ctgen.BagOfWords({"food": ["寿司"]})(["私は寿司が好きです", "私は猫が好きです"])
    assert with_word > without


@pytest.mark.hub
class TestOnDistilgpt2:
    def test_a_space_at_the_end_changes_nothing_and_is_not_doubled(self, distilgpt2):
        plain, spaced = ctgen.generate(
            distilgpt2, None, ["The restaurant was", "The restaurant was "], method=GREEDY
        )
        assert plain.token_ids == spaced.token_ids and plain.whole == spaced.whole

    def test_a_prompt_that_ends_in_a_word_is_kept_as_it_is(self, distilgpt2):
        [result] = ctgen.generate(
            distilgpt2, None, "It was absolutely unbeliev", method=GREEDY, max_new_tokens=2
        )
        assert "unbelievabl" in result.whole

    def test_no_text_ends_in_half_a_character(self, distilgpt2):
        prompts, halves = ["今日は天気が", "🙂🙂🙂"], 0
        for limit in range(1, 6):
            for result in ctgen.generate(distilgpt2, None, prompts, method=GREEDY, max_new_tokens=limit):
                halves += distilgpt2.decode(result.token_ids).endswith("\ufffd")
                assert not result.text.endswith("\ufffd")
        assert halves

    def test_an_empty_prompt_starts_from_the_start_token(self, distilgpt2, sst2):
        [result] = ctgen.generate(
            distilgpt2, sst2, "", "positive", ctgen.PPLMCTS(iterations=1), max_new_tokens=3
        )
        assert (
            result.token_ids[0] == distilgpt2.logits_after([distilgpt2.start_token]).argmax() and result.text
        )
