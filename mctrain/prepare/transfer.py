"""Starts a run from a trained model or from a pretrained encoder."""

from collections.abc import Iterator

from mctrain.config.schema import Config
from mctrain.models.recognizer import Recognizer


def inherit(model: Recognizer, source: Recognizer, config: Config) -> Iterator[str]:
    """Copy all of `source` into `model`, whose first heads are its heads. Yields what was done."""
    model.load_state_dict(source.state_dict(), strict=False)
    old, settings = {head.name: head for head in source.spec.heads}, config.head_configs()
    yield f"From {config.init_from}: the encoder, and the heads {', '.join(old)}"
    if new := [name for name in settings if name not in old]:
        yield f"New heads: {', '.join(new)}"
    for name, head in old.items():
        if name not in config.taught_heads():
            stays = f"Head {name} has no corpus to train on. It stays as it is"
            is_frozen = config.freeze_encoder is True
            yield stays if is_frozen else f"{stays}, but the encoder that it hears will change"
            continue
        if gained := [own for own in model.head(name).outputs if own not in head.outputs()]:
            yield f"Head {name} gains new outputs: {', '.join(gained)}"
        for output in head.outputs():
            if not getattr(settings[name], output).weight:
                yield (
                    f"Head {name}'s {output} output is kept, but trains only if "
                    f"heads.{name}.{output}.weight is set"
                )
