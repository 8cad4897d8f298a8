"""Heads with CTC and LF-MMI outputs, through the command line."""

import json

import pytest
import torch

import mctrain
from mctrain.config.compose import load_config
from mctrain.config.heads import CtcConfig, HeadConfig, MmiConfig
from mctrain.config.loss import LossConfig
from mctrain.decoding.search import Search
from mctrain.decoding.search_config import SearchConfig
from mctrain.errors import UserError
from mctrain.graphs import TOPOLOGIES, ctc_topology, to_openfst_text
from mctrain.models.ctc_output import CtcOutputSpec
from mctrain.models.head import Head, HeadSpec
from mctrain.models.objective import Rows
from mctrain.prepare.setup import Setup
from mctrain.training.objectives import HeadRows, Step, head_terms, weighted_sum
from tests.training.test_run import scalars

CTC_ALONE = ["head.transducer.weight=0", "head.ctc.weight=1"]


@pytest.fixture(scope="module")
def spec(tiny):
    return Setup.prepare(load_config([*tiny, "head.mmi.weight=1"])).spec.heads[0]


def head_of(spec, **outputs):
    """A head whose logits are the encoder's output."""
    head = Head(HeadSpec("x", spec.text, spec.tokenizer, **outputs), 99, 0.04)
    for output in head.outputs.values():
        output.logits.forward = lambda encoded: encoded[..., : head.tokenizer.size]
    return head


def terms_of(head, rows, settings=None, step=0):
    part = HeadRows(head, settings or HeadConfig(ctc=CtcConfig(weight=1)), rows)
    return head_terms({"x": part}, Step(step, LossConfig()))["x"]


def frames(*units):
    return 30 * torch.eye(99)[list(units)][None], torch.tensor([len(units)])


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_no_topology_lets_the_training_loss_below_zero(spec, name):
    head = head_of(spec, ctc=CtcOutputSpec(name))
    for units in [(5, 5, 5), (5, 0, 5), (5, 0, 0, 0, 5)]:
        rows = Rows(*frames(*units), None, torch.tensor([[5, 5]]), torch.tensor([2]))
        [term] = terms_of(head, rows)
        assert term.losses > -1e-5
    assert term.losses < 1e-5


def test_an_impossible_row_is_marked_and_left_out(spec):
    rows = Rows(*frames(5, 5, 5, 5), None, torch.tensor([[5, 5, 5]]), torch.tensor([3]))
    [term] = terms_of(head_of(spec, ctc=CtcOutputSpec("standard")), rows)
    assert term.losses.isposinf().all()
    assert weighted_sum([term]) == 0


def test_mmi_starts_as_ctc(spec):
    head = head_of(spec, ctc=CtcOutputSpec(spec.mmi.topology), mmi=spec.mmi)
    rows = Rows(
        torch.zeros(1, 6, 99), torch.tensor([6]), None, torch.tensor([[5, 6]]), torch.tensor([2])
    )
    settings = HeadConfig(ctc=CtcConfig(weight=1), mmi=MmiConfig(weight=1, warmup_steps=10))
    for step, same in [(9, True), (10, False)]:
        ctc, mmi = terms_of(head, rows, settings, step)
        assert torch.equal(ctc.losses, mmi.losses) == same


def test_each_output_decodes_through_its_own_graph(spec):
    units = frames(0, 5, 5, 0, 1, 6)  # 1 is <unk>
    for name, tokens in [("standard", (5, 6)), ("compact", (5, 6)), ("minimal", (5, 5, 6))]:
        assert (
            Search(head_of(spec, ctc=CtcOutputSpec(name)), SearchConfig(beam=1))(*units)[0].tokens
            == tokens
        )
    head = head_of(spec, ctc=CtcOutputSpec("compact"), mmi=spec.mmi)
    common, rare = head.tokenizer.encode("NINE"), head.tokenizer.encode("NINE")[::-1]
    encoded = frames(*common, 0)[0] + 1.001 * frames(*rare, 0)[0]
    found = [
        Search(head, SearchConfig(o))(encoded, torch.tensor([len(common) + 1]))[0].tokens
        for o in ("ctc", "mmi")
    ]
    assert found[0] != found[1] == tuple(common)


def test_feasibility_is_judged_for_each_loss(tiny, speech, tmp_path):
    cuts = [json.loads(line) for line in speech["digits"].read_text().splitlines()]
    for cut, letters in zip(cuts, [24, 13, 12], strict=False):  # with the word mark, in 25 frames
        cut["duration"] = cut["supervisions"][0]["duration"] = 1
        cut["supervisions"][0]["text"] = "A" * letters
    path = speech["digits"].with_name("repeats.jsonl")
    path.write_text("\n".join(map(json.dumps, cuts[:3])))

    def kept(*overrides):
        settings = [f"corpora.digits.train={path}", "head.tokenizer.kind=characters"]
        return (
            Setup.prepare(load_config([*tiny, *settings, *overrides]))
            .planner.pools[0]
            .rows.tolist()
        )

    assert kept("augment.speeds=[1]") == [0, 1, 2]
    assert kept() == kept("head.ctc={weight:1,topology:compact}") == [1, 2]
    assert kept("augment.speeds=[1]", "head.ctc.weight=1") == [2]
    # Two frames for each of the three tokens: <unk>, the word mark and A.
    arcs = "".join(f"0 {k} {k + 1} {k}\n{k} 0 {k + 1} 0\n" for k in (1, 2, 3))
    (tmp_path / "slow.fst").write_text(f"0 0 1 0\n{arcs}0\n")
    with pytest.raises(UserError, match="3 too few frames"):
        kept("augment.speeds=[1]", f"heads.digits.ctc={{weight:1,topology:{tmp_path}/slow.fst}}")


def test_all_outputs_train_together_and_each_decodes(run, tiny, speech, tmp_path):
    outputs = ["heads.digits.ctc.weight=0.3", "heads.digits.mmi={weight:0.2,warmup_steps:1}"]
    outputs += ["heads.commands={transducer:{weight:0},mmi:{weight:1,topology:eesen}}"]
    settings = ["trainer.max_steps=3", "corpora.commands.hold_out=0.2", f"run_dir={tmp_path}"]
    assert run("train", *tiny, *outputs, *settings).err.count("denominator has") == 2
    tags = {tag for tag in scalars(tmp_path) if tag.startswith("train/") and "loss" in tag}
    losses = ("loss", "simple_loss", "ctc_loss", "mmi_loss")
    assert tags == {"train/loss/commands", *(f"train/{loss}/digits" for loss in losses)} | {
        f"train/timing_loss/{corpus}" for corpus in ("digits", "commands")
    }
    for output in ("transducer", "ctc", "mmi"):
        printed = run("eval", tmp_path, "--head", "digits", "--output", output, "--json")
        assert json.loads(printed.out)["corpora"]["commands"]["utterances"] == 5
    audio = next(speech["digits"].parent.glob("*.wav"))
    printed = run("transcribe", tmp_path, audio, "--head", "commands", "--output", "ctc", status=2)
    assert "has no output ctc" in printed.err


def test_a_topology_of_ones_own_trains_as_its_namesake_and_stays_in_the_model(
    run, tiny, spec, speech, tmp_path
):
    path = tmp_path / "mine.fst"
    text = to_openfst_text(ctc_topology("eesen", Head(spec, 1, 0.04).tokenizer.size))
    path.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    for name, topology in [("own", path), ("named", "eesen")]:
        run(
            "train",
            *tiny,
            *CTC_ALONE,
            f"heads.digits.ctc.topology={topology}",
            "trainer.max_steps=2",
            f"run_dir={tmp_path}/{name}",
        )
    own, named = (scalars(tmp_path / name)["train/loss/digits"] for name in ("own", "named"))
    assert own == pytest.approx(named)
    path.unlink()
    audio = next(speech["digits"].parent.glob("*.wav"))
    assert mctrain.load(tmp_path / "own").transcribe(audio, "digits") == mctrain.load(
        tmp_path / "named"
    ).transcribe(audio, "digits")


@pytest.mark.parametrize(
    ("setting", "text", "message"),
    [
        ("head.ctc.weight=0", "", "ctc.weight or mmi.weight"),
        ("head.ctc.topology=compct", "", "Did you mean compact?"),
        ("head.ctc.topology=FILE", "0 0 1 0\n0 0 2 1\n0", "write each token"),
        (
            "head.ctc.topology=FILE",
            "0 1 0 0\n1 0 0 0\n0",
            "x.fst: epsilon arcs form a cycle through the states 0, 1",
        ),
        ("head.mmi={weight:1,max_gigabytes:0.00001}", "", "does not fit"),
        ("head.mmi={weight:1,max_gigabytes:0.00001,topology:standard}", "", "does not fit"),
    ],
)
def test_what_cannot_train_is_refused(run, tiny, tmp_path, setting, text, message):
    (tmp_path / "x.fst").write_text(text)
    setting = setting.replace("FILE", str(tmp_path / "x.fst"))
    assert (
        message in run("train", *tiny, *CTC_ALONE, setting, f"run_dir={tmp_path}/run", status=2).err
    )
