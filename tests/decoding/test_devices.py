"""Search on a GPU: the same results, and waits that do not grow with the frames."""

import pytest
import torch

from mctrain import kernels
from mctrain.decoding import beam, greedy
from mctrain.decoding.scorers.hotwords import boosted_phrases
from mctrain.decoding.scorers.language_model import language_model
from mctrain.kernels import cpu
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.head import Head, HeadSpec
from mctrain.models.transducer import TransducerSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer
from tests.decoding.test_beam import ARPA


@pytest.fixture
def head():
    torch.manual_seed(0)
    tokenizer = train_tokenizer(["AB A 北京"] * 20, TokenizerConfig("bpe", 9))
    outputs = TransducerSpec(8, 2), CtcOutputSpec("standard")
    head = Head(HeadSpec("x", TextRules(), tokenizer.model, *outputs), 6, 0.04)
    for weights in head.requires_grad_(False).parameters():
        torch.nn.init.normal_(weights, std=0.7)
    return head


@pytest.fixture
def scorers(head, tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA)
    (tmp_path / "text").write_text("ab a\nb b a")
    models = [language_model(tmp_path / name, head, 0.5, 0.2) for name in ("lm.arpa", "text")]
    return [boosted_phrases(["ab", "a北京"], head, 1), *models]


def test_scorers_give_the_same_beam_on_every_kernel(head, scorers, device, monkeypatch):
    encoded, lengths = torch.randn(2, 4, 6), torch.tensor([3, 4])
    ours = beam.beam_search(head.to(device).output(), encoded.to(device), lengths, 2, 1, scorers)
    monkeypatch.setattr(kernels, "kernels_for", lambda device: cpu)
    expected = beam.beam_search(head.cpu().output(), encoded, lengths, 2, 1, scorers)
    for row, wanted in zip(ours, expected, strict=True):
        assert row == [(tokens, pytest.approx(score, abs=1e-3)) for tokens, score in wanted]


@pytest.mark.parametrize("name", ["transducer", "ctc"])
def test_no_frame_of_a_beam_search_waits_for_the_device(head, scorers, name):
    counting = pytest.importorskip("tests.kernels.counting").counting
    output, encoded = head.to("meta").output(name), torch.empty(2, 3, 6, device="meta")
    with counting() as counts:
        beam._search(output, encoded, [2, 2, 1, 0], 4, 1, [x.on(encoded.device) for x in scorers])
    assert "_trie_steps" in counts.launches
    assert not counts.waits


@pytest.mark.parametrize("pace", [1, 2, 4])
@pytest.mark.parametrize("frames", [0, 1, 5, 300, 3000])
def test_greedy_search_reaches_the_end_with_three_looks(frames, pace):
    class OnDevice:
        is_cpu, looks, position = False, 0, 0

        def __rsub__(self, lengths):
            self.looks += 1
            return torch.tensor(lengths - self.position)

    frame = OnDevice()
    for _ in greedy._steps(frames, frames, frame):
        frame.position += pace
    assert frames <= frame.position <= 1.15 * frames + 4
    assert frame.looks <= 3
