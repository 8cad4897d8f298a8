import pytest
import torch

from mctrain.errors import UserError
from mctrain.models.averaging import average
from mctrain.models.checkpoint import read_checkpoint, spec_of, write_checkpoint
from mctrain.models.recognizer import Recognizer


@pytest.fixture
def variant(untrained, tmp_path):
    """Writes a model of one seed, with the weights under `prefix` mixed with another seed's."""
    checkpoint = read_checkpoint(untrained())

    def weights(seed):
        torch.manual_seed(seed)
        return dict(Recognizer(spec_of(checkpoint)).state_dict())

    def variant(name, prefix="", share=0.0, sets=None):
        mixed, other = weights(0), weights(1)
        mixed |= {k: w.lerp(other[k], share) for k, w in mixed.items() if k.startswith(prefix)}
        changes = {"weights": mixed, "evaluation_sets": sets or {}}
        write_checkpoint(checkpoint | changes, tmp_path / name)
        return tmp_path / name

    return variant


@pytest.mark.parametrize(("prefix", "part"), [("", "the encoder"), ("heads.1.", "head commands")])
def test_two_seeds_have_no_average_even_on_one_encoder(variant, prefix, part):
    with pytest.raises(UserError, match=f"unrelated weights in {part}"):
        average([variant("a"), variant("b"), variant("c", prefix, share=1.0)])


def test_weights_that_have_moved_far_from_a_common_start_have_one(variant):
    mean = average([variant("a"), variant("b", share=0.6)])["weights"]
    torch.testing.assert_close(mean, read_checkpoint(variant("c", share=0.3))["weights"])


def test_the_mean_keeps_only_the_evaluation_sets_that_all_have(variant):
    def sets(share):
        source = {"sources": [{"path": "/a.csv"}], "head": "digits"}
        return {"same": source, "held": source | {"hold_out": share}}

    paths = [variant("a", sets=sets(0.2)), variant("b", sets=sets(0.1))]
    assert list(average(paths)["evaluation_sets"]) == ["same"]


def test_the_mean_keeps_the_record_of_what_was_held_out_and_trained_on(untrained, tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path, trained in zip(paths, (b"12345678", b"12345678", b"87654321"), strict=True):
        split = {"held": {}, "trained": trained}
        write_checkpoint(read_checkpoint(untrained()) | {"split": split}, path)
    assert average(paths[:2])["split"] == {"held": {}, "trained": b"12345678"}
    assert "split" not in average(paths)
