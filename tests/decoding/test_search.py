import pytest
import torch

from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.models.head import Head, HeadSpec
from mctrain.models.transducer import TransducerSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import TokenizerConfig, train_tokenizer


def one_at_a_time(head, encoded):
    model = head.output()
    history = [-1] * (model.predictor.context - 1) + [0]
    for frame in model.encoder_projection(encoded):
        context = torch.tensor(history[-model.predictor.context :])
        best = int(model.join(frame, model.predictor(context)).argmax())
        if best not in (0, head.tokenizer.unknown):
            history.append(best)
    return tuple(history[model.predictor.context :])


@pytest.mark.parametrize("context", [1, 2, 3])
def test_a_batch_decodes_as_each_row_does_alone(context):
    torch.manual_seed(context)
    tokenizer = train_tokenizer(["AB C"], TokenizerConfig())
    head = Head(HeadSpec("x", TextRules(), tokenizer.model, TransducerSpec(16, context)), 8, 0.04)
    for weights in head.parameters():
        torch.nn.init.normal_(weights)
    encoded, lengths = torch.randn(4, 50, 8), torch.tensor([40, 0, 50, 1])
    search = Search(head, SearchConfig(beam=1))
    decoded = search(encoded, lengths)
    expected = [one_at_a_time(head, row[:n]) for row, n in zip(encoded, lengths, strict=True)]
    assert [hypothesis.tokens for hypothesis in decoded] == expected
    assert 5 < len(expected[2]) < 50
    with torch.no_grad():
        head.output().joiner.bias[tokenizer.unknown] = 1000
    assert {hypothesis.text for hypothesis in search(encoded, lengths)} == {""}
