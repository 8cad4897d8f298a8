"""What needs processes of its own: sweeps, several ranks, and an installed wheel."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
MCTRAIN = Path(sys.executable).with_name("mctrain")


def call(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_sweep_on_two_ranks_gives_a_folder_for_each_job(tiny, speech, tmp_path):
    overrides = [
        "trainer={devices:2,max_epochs:1,val_check_interval:2}",
        "mix.batches=per_corpus",  # so a head is idle on all ranks
        "validation.max_utterances=1",  # so a rank has nothing to validate
        f"corpora.digits.valid={speech['digits']}",
    ]
    call(MCTRAIN, "train", "-m", *tiny, *overrides, "seed=1,2", "run_dir=sweep", cwd=tmp_path)
    for job in (0, 1):
        folder = tmp_path / f"sweep/{job}"
        assert yaml.safe_load((folder / "config.yaml").read_text())["seed"] == job + 1
        assert (
            json.loads((folder / "results.json").read_text())["corpora"]["digits"]["utterances"]
            == 24
        )
    assert [path.name for path in tmp_path.iterdir()] == ["sweep"]


def test_the_wheel_holds_the_configs_and_trains_from_any_folder(tiny, tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import mctrain.config.compose as c, mctrain.cli.main as m; print(c.CONF); m.main()"
    # Nothing can be cached beside the kernels, as in a read-only install, even by root.
    (tmp_path / "site/mctrain/kernels/cpu/__pycache__").touch()
    places = {"PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(tmp_path / "user")}
    environment = os.environ | places
    printed = call(
        sys.executable,
        "-c",
        script,
        "train",
        *tiny,
        "trainer.max_steps=1",
        cwd=tmp_path,
        env=environment,
    )
    assert printed.splitlines()[0] == str(tmp_path / "site/mctrain/conf")
    assert printed.count("Compiling kernels") == 1
    assert len(list(tmp_path.glob("runs/run/*/model.ckpt"))) == 1
    assert (tmp_path / "site/mctrain/conf/recipe/demo.yaml").exists()
    assert list(tmp_path.glob("runs/run/*/report.html"))
    assert list(tmp_path.glob("user/numba/*/transducer._forward_backward*.nbi"))


def test_a_shape_on_which_onednn_hangs_in_bfloat16_gets_through():
    script = """
import torch
from mctrain.models.conformer_layers import Convolution
from mctrain.models.conformer_masks import AttentionMask
torch.set_num_threads(2)
with torch.autocast("cpu"):
    mask = AttentionMask(torch.ones(3, 32, dtype=bool), None, None)
    print(Convolution(144, 15)(torch.randn(3, 32, 144), mask).shape)
"""
    assert "3, 32, 144" in call(sys.executable, "-c", script)
