"""The Trainer fits whatever started the process. No rank is started here."""

import pytest
import torch
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.strategies import DDPStrategy

from mctrain import load_config
from mctrain.cli.launch import slurm_resources
from mctrain.errors import UserError
from mctrain.training.signals import spawns_ranks
from mctrain.training.trainer import build_trainer


def sbatch(tasks, nodes=1):
    sizes = {"SLURM_NTASKS": str(tasks), "SLURM_NNODES": str(nodes)}
    first = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    return {"SLURM_JOB_ID": "1234", "SLURM_JOB_NAME": "train"} | sizes | first


def srun(rank, on_node, nodes=1):
    values = {
        "SLURM_STEP_NUM_TASKS": on_node * nodes,
        "SLURM_STEP_NUM_NODES": nodes,
        "SLURM_NTASKS_PER_NODE": on_node,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": rank % on_node,
        "SLURM_NODEID": rank // on_node,
    }
    return sbatch(on_node * nodes, nodes) | {name: str(value) for name, value in values.items()}


def torchrun(rank, on_node, nodes=1):
    values = {
        "TORCHELASTIC_RUN_ID": "none",
        "WORLD_SIZE": on_node * nodes,
        "LOCAL_WORLD_SIZE": on_node,
        "RANK": rank,
        "LOCAL_RANK": rank % on_node,
        "GROUP_RANK": rank // on_node,
    }
    return {name: str(value) for name, value in values.items()}


@pytest.fixture
def trainer_under(tiny, tmp_path, monkeypatch):
    def trainer_under(variables, *overrides):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return build_trainer(load_config([*tiny, f"run_dir={tmp_path}", *overrides]))

    monkeypatch.setattr("pytorch_lightning.utilities.rank_zero_only.rank", 0)  # which DDP sets
    return trainer_under


@pytest.mark.parametrize(
    ("variables", "overrides", "place", "starts_ranks"),
    [
        (torchrun(3, 2, 2), [], (3, 4), False),
        (srun(0, 1, 2) | torchrun(3, 4, 2), [], (3, 8), False),
        (srun(5, 4, 2), [], (5, 8), False),
        (srun(5, 4, 2), ["trainer={devices:4,num_nodes:2}"], (5, 8), False),
        (sbatch(1), ["trainer.devices=2"], (0, 2), True),
        (srun(0, 1), ["trainer.devices=2"], (0, 2), True),
        (sbatch(4), ["trainer.devices=2"], (0, 2), True),
    ],
)
def test_all_devices_train(trainer_under, variables, overrides, place, starts_ranks):
    trainer = trainer_under(variables, *overrides)
    assert (trainer.global_rank, trainer.world_size) == place
    cluster = trainer.strategy.cluster_environment
    assert cluster.creates_processes_externally != starts_ranks
    assert not getattr(cluster, "auto_requeue", False)
    cluster.validate_settings(trainer.num_devices, trainer.num_nodes)


def test_a_batch_script_of_several_tasks_without_srun_waits_for_no_other_rank(trainer_under):
    assert trainer_under(sbatch(4) | {"SLURM_NTASKS_PER_NODE": "4"}).world_size == 1


@pytest.mark.parametrize(
    ("variables", "override", "message"),
    [
        (torchrun(0, 2), "trainer.devices=4", "torchrun started 2 rank.* trainer.devices is 4"),
        (srun(0, 1, 2), "trainer.devices=4", "srun started 1 rank.* trainer.devices is 4"),
        (torchrun(0, 2), "trainer.num_nodes=2", "of 1 node.* trainer.num_nodes is 2"),
        (torchrun(0, 2), "trainer.strategy=ddp_spawn", "starts ranks of its own"),
        ({}, "trainer.num_nodes=2", "Use torchrun or srun"),
        (sbatch(2, 2), "trainer.num_nodes=2", "Use torchrun or srun"),
    ],
)
def test_ranks_that_would_never_meet_are_refused(trainer_under, variables, override, message):
    with pytest.raises(UserError, match=message):
        trainer_under(variables, override)


def test_a_strategy_is_honoured_and_a_notebook_forks(trainer_under, monkeypatch):
    assert isinstance((trainer := trainer_under({}, "trainer.devices=2")).strategy, DDPStrategy)
    assert not spawns_ranks(trainer)
    assert spawns_ranks(trainer_under({}, "trainer={devices:2,strategy:ddp_spawn}"))
    connector = "pytorch_lightning.trainer.connectors.accelerator_connector"
    monkeypatch.setattr(f"{connector}._IS_INTERACTIVE", True)
    assert spawns_ranks(trainer_under({}, "trainer.devices=2"))


def test_apple_silicon_trains_on_its_cpu(trainer_under, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert trainer_under({}, "trainer.accelerator=auto").strategy.root_device.type == "cpu"


@pytest.mark.parametrize(
    ("overrides", "given", "asked"),
    [
        ([], {"tasks_per_node": 8}, ["cpus_per_task=6", "mem_gb=192"]),
        (["data.workers=10"], {}, ["cpus_per_task=12", "mem_gb=36"]),
        (["trainer.devices=4"], {}, ["cpus_per_task=24", "mem_gb=96"]),
        ([], {"mem_per_gpu": "40G"}, ["cpus_per_task=6"]),
    ],
)
def test_a_slurm_job_asks_for_enough_for_its_workers(tiny, overrides, given, asked):
    given = {f"hydra.launcher.{name}": value for name, value in given.items()}
    config = load_config([*tiny, *overrides])
    resources = slurm_resources(config, given | {"hydra/launcher": "submitit_slurm"})
    assert resources == [f"hydra.launcher.{setting}" for setting in asked]
