"""A head: all that turns the shared encoder's output into one corpus's text."""

from dataclasses import dataclass, field
from typing import Any, cast

from torch import nn

from mctrain.errors import UserError, suggest
from mctrain.models.ctc_output import CtcOutput, CtcOutputSpec
from mctrain.models.objective import OBJECTIVES
from mctrain.models.timing import Timing
from mctrain.models.transducer import Transducer, TransducerSpec
from mctrain.text.rules import TextRules
from mctrain.text.tokenizer import Tokenizer

Output = Transducer | CtcOutput
PRETRAINED = "pretrained"  # the name of the head that a pretrained model comes with


@dataclass(frozen=True)
class HeadSpec:
    name: str
    text: TextRules
    tokenizer: bytes  # a sentencepiece model
    transducer: TransducerSpec | None = None
    ctc: CtcOutputSpec | None = None
    mmi: CtcOutputSpec | None = None
    timing: bool = False
    objectives: dict[str, dict[str, Any]] = field(default_factory=dict)  # of plug-ins: settings

    def outputs(self) -> dict[str, TransducerSpec | CtcOutputSpec]:
        """Those that it has. The first is the one that decodes by default."""
        specs = {"transducer": self.transducer, "ctc": self.ctc, "mmi": self.mmi}
        return {name: spec for name, spec in specs.items() if spec}


class Head(nn.Module):
    def __init__(self, spec: HeadSpec, encoder_width: int, frame_seconds: float) -> None:
        super().__init__()
        self.name, self.rules, self.tokenizer = spec.name, spec.text, Tokenizer(spec.tokenizer)
        self.outputs = nn.ModuleDict(
            {
                name: output.build(encoder_width, self.tokenizer.size)
                for name, output in spec.outputs().items()
            }
        )
        size = self.tokenizer.size
        self.timing = Timing(encoder_width, size, frame_seconds) if spec.timing else None
        self.objectives = nn.ModuleDict(
            {
                name: OBJECTIVES[name](encoder_width, size, **settings)
                for name, settings in spec.objectives.items()
            }
        )

    def output(self, name: str | None = None) -> Output:
        """The output of this name, or else the first."""
        name = name or next(iter(self.outputs))
        if name not in self.outputs:
            raise UserError(f"head {self.name} has no output {name}. {suggest(name, self.outputs)}")
        return cast(Output, self.outputs[name])
