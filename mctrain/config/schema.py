"""The settings of a run. Each section is defined beside its component, but for the callbacks':
they would make every command that reads a config wait for Lightning's import.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from mctrain.config.corpora import CorpusConfig, final_sets, validation_sets
from mctrain.config.heads import HeadConfig
from mctrain.config.loss import LossConfig
from mctrain.config.optim import OptimConfig
from mctrain.config.parsing import parse
from mctrain.data.noise import NoiseConfig, ReverbConfig
from mctrain.data.source import DataConfig, EvaluationSet
from mctrain.errors import UserError, require, suggest
from mctrain.features.augment import AugmentConfig
from mctrain.features.frontend import Frontend
from mctrain.mixing.config import BatchConfig, MixConfig
from mctrain.mixing.groups import GroupConfig, Groups
from mctrain.mixing.quotas import check_weights
from mctrain.models.encoder import EncoderConfig


@dataclass(frozen=True)
class FeaturesConfig:
    sample_rate: int = Frontend.sample_rate
    mel_bins: int = Frontend.mel_bins
    cache: bool | Literal["fill"] = True  # whether training reads the cache, or fills it first too
    on_device: bool | Literal["auto"] = "auto"  # and not in the workers. `auto`: on a GPU

    def __post_init__(self) -> None:
        Frontend("fbank", self.sample_rate, self.mel_bins)


@dataclass(frozen=True)
class StepConfig:
    fast_path: bool | Literal["auto"] = "auto"  # one packed shape and CUDA graphs, on a GPU
    activation_checkpointing: bool = False
    stored_gigabytes: float = 2.0  # of a frozen encoder's outputs, which are kept on the device

    def __post_init__(self) -> None:
        require(self.stored_gigabytes >= 0, "stored_gigabytes", "0 or more", self.stored_gigabytes)


@dataclass(frozen=True)
class ReportConfig:
    examples: bool = True  # the worst test utterances, with their audio and text


@dataclass(frozen=True)
class ValidationConfig:
    max_utterances: int = 1000  # of each corpus

    def __post_init__(self) -> None:
        require(self.max_utterances > 0, "max_utterances", "positive", self.max_utterances)


@dataclass(frozen=True)
class CheckpointConfig:
    every_steps: int | None = None
    every_minutes: float | None = 5.0
    keep_best: int = 3

    def __post_init__(self) -> None:
        for name in ("every_steps", "every_minutes"):
            value = getattr(self, name)
            require(value is None or value > 0, name, "positive", value)
        require(self.keep_best >= 0, "keep_best", "0 or more", self.keep_best)


@dataclass(frozen=True)
class SkipConfig:
    max_share: float = 0.05  # of a corpus's cuts, or of the steps
    spare: int = 20  # faults beyond that share

    def __post_init__(self) -> None:
        require(0 <= self.max_share <= 1, "max_share", "from 0 to 1", self.max_share)
        require(self.spare >= 0, "spare", "0 or more", self.spare)


@dataclass(frozen=True)
class AlignmentsConfig:
    every_steps: int | None = None
    pictures: int = 2

    def __post_init__(self) -> None:
        steps = self.every_steps
        require(steps is None or steps > 0, "every_steps", "positive", steps)
        require(self.pictures >= 0, "pictures", "0 or more", self.pictures)


@dataclass(frozen=True)
class Config:
    """All the settings of a run, as `mctrain.load_config` gives them."""

    name: str
    run_dir: str
    data_root: str
    encoder: EncoderConfig
    trainer: dict[str, Any]  # arguments of Lightning's Trainer
    # These name a class by `_target_`, and give its arguments.
    optimizer: dict[str, Any]
    scheduler: dict[str, Any]
    logger: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    corpora: dict[str, CorpusConfig] = field(default_factory=dict)
    groups: dict[str, GroupConfig] = field(default_factory=dict)
    head: HeadConfig = field(default_factory=HeadConfig)  # the settings of every head
    heads: dict[str, HeadConfig] = field(default_factory=dict)  # and where one differs
    mix: MixConfig = field(default_factory=MixConfig)
    batch: BatchConfig = field(default_factory=BatchConfig)
    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    reverb: ReverbConfig = field(default_factory=ReverbConfig)
    data: DataConfig = field(default_factory=DataConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    step: StepConfig = field(default_factory=StepConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    checkpoints: CheckpointConfig = field(default_factory=CheckpointConfig)
    skips: SkipConfig = field(default_factory=SkipConfig)
    alignments: AlignmentsConfig = field(default_factory=AlignmentsConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    init_from: str | None = None  # a model whose encoder and heads the run starts from
    finetune: str | None = None  # what of it learns
    adapter_rank: int = 16
    freeze_encoder: bool | int = False  # for good, or for so many steps
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.corpora:
            raise UserError(
                "there is no corpus. Choose a recipe, as in +recipe=demo, "
                "or give your own data: +corpora.mine.train=PATH."
            )
        require(0 <= self.seed < 2**32, "seed", "from 0 to 2**32 - 1", self.seed)
        frozen = self.freeze_encoder
        require(frozen >= 0, "freeze_encoder", "true, false or steps", frozen)
        self._check_finetuning()
        if self.alignments.every_steps and self.loss.backend != "native":
            raise UserError("alignments.every_steps needs loss.backend=native. Change one of them.")
        has_transducer = any(head.transducer.weight for head in self.head_configs().values())
        if self.alignments.every_steps and not has_transducer:
            raise UserError("alignments.every_steps needs a head with a transducer output.")
        if self.loss.sigma and not any(
            x.transducer.durations for x in self.head_configs().values()
        ):
            raise UserError("loss.sigma needs a head with transducer.durations. Leave it out.")
        weights = {name: corpus.weight for name, corpus in self.corpora.items()}
        check_weights(weights, self.mix, self.tree())
        for name in self.corpora:
            self.augment_of(name)
        in_use = list(self.head_configs())
        for name in self.heads.keys() - in_use:
            raise UserError(f"heads.{name} is the head of no corpus. {suggest(name, in_use)}")
        if self.batch.size_rules is not None and self.mix.sampler != "plan":
            raise UserError("batch.size_rules needs mix.sampler=plan. Change one of them.")

    def _check_finetuning(self) -> None:
        if self.finetune not in (None, *(methods := ("heads", "adapters", "full"))):
            raise UserError(
                f"finetune cannot be {self.finetune}. {suggest(self.finetune, methods)}"
            )
        require(0 < self.adapter_rank <= 1024, "adapter_rank", "from 1 to 1024", self.adapter_rank)
        if self.adapter_rank != Config.adapter_rank and self.finetune != "adapters":
            raise UserError("adapter_rank needs finetune=adapters. Add that, or leave it out.")
        if self.finetune and not self.init_from:
            raise UserError(f"finetune={self.finetune} needs init_from, the model to start from.")
        if self.finetune and (self.finetune == "heads") != (self.freeze_encoder is True):
            raise UserError(
                f"finetune={self.finetune} cannot have freeze_encoder="
                f"{str(self.freeze_encoder).lower()}. Leave one of them out."
            )

    def tree(self) -> Groups:
        return Groups(self.groups, {name: corpus.group for name, corpus in self.corpora.items()})

    def is_trained(self, corpus: str) -> bool:
        return self.tree().is_trained(corpus, self.corpora[corpus].weight)

    def head_of(self, corpus: str) -> str:
        return self.corpora[corpus].head or corpus

    def augment_of(self, corpus: str) -> AugmentConfig:
        """The run's `augment`, with the keys that `corpus` sets for itself."""
        settings = asdict(self.augment) | self.corpora[corpus].augment
        return parse(AugmentConfig, settings, f"corpora.{corpus}.augment")

    def head_configs(self) -> dict[str, HeadConfig]:
        return {name: self.heads.get(name, self.head) for name in map(self.head_of, self.corpora)}

    def taught_heads(self) -> set[str]:
        """The heads that some corpus trains."""
        corpora, tree = self.corpora.items(), self.tree()
        return {self.head_of(n) for n, c in corpora if c.train and tree.is_trained(n, c.weight)}

    def validation_sets(self) -> dict[str, EvaluationSet]:
        return validation_sets(self.corpora)

    def final_sets(self) -> dict[str, EvaluationSet]:
        return final_sets(self.corpora)
