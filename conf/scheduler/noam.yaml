# A linear warmup to optim.lr, then decay with the inverse square root of the step.
_target_: mctrain.training.optim.Noam
