"""`mctrain cache`: fills the feature cache ahead of training, and cleans the caches."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mctrain.cli.options import ConfigDir, Overrides
from mctrain.errors import UserError


def cache(
    overrides: Overrides = None,
    workers: Annotated[
        int | None, Option(min=0, help="Processes. Default: one for each core.")
    ] = None,
    clean: Annotated[
        bool, Option("--clean", help="Remove stale features and indexes, and store nothing.")
    ] = False,
    config_dir: ConfigDir = None,
) -> None:
    """Store a run's features, at a byte a value, so that training need not decode its audio."""
    from mctrain.config.compose import load_config
    from mctrain.inference.read_ahead import available_cores
    from mctrain.prepare.caching import cache_features
    from mctrain.prepare.setup import Setup
    from mctrain.terminal import say

    if clean:
        if workers is not None:
            raise UserError("--workers has no effect with --clean. Leave it out.")
        _clean(overrides or [], config_dir)
        return
    setup = Setup.prepare(load_config(overrides or [], config_dir))
    if setup.spec.frontend.kind != "fbank":
        raise UserError("the cache holds fbank, but this run's encoder takes waveforms.")
    filled = cache_features(setup, available_cores() if workers is None else workers)
    done = f"Stored {filled.seconds / 3600:,.1f} hours" if filled.seconds else "Nothing to store"
    use = "Training uses the cache" if setup.config.features.cache else "This run leaves it unused"
    say(f"{done}. {use}")


def _clean(overrides: list[str], config_dir: Path | None) -> None:
    from mctrain.config.compose import compose, load_config
    from mctrain.data.feature_cache.clean import remove_stale_features
    from mctrain.data.feature_cache.fill import shown_size
    from mctrain.data.index_cache import remove_stale_indexes
    from mctrain.terminal import say

    # A stand-in corpus lets the other settings be checked where none is given.
    stand_in = [] if compose(overrides, config_dir)[0].corpora else ["corpora.none.train=none"]
    folder = Path(load_config([*overrides, *stand_in], config_dir).data.cache_dir).expanduser()
    shards, shard_bytes = remove_stale_features(folder)
    indexes, index_bytes = remove_stale_indexes(folder)
    say(
        f"Removed {shards:,} stale shard(s) of features and {indexes:,} index(es) from {folder}, "
        f"which frees {shown_size(shard_bytes + index_bytes)}"
    )
