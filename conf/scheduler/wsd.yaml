# Warmup-stable-decay, with linear ramps: see optim.warmup_steps and optim.decay_share.
_target_: mctrain.training.optim.WarmupStableDecay
