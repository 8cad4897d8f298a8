# A linear warmup, and half a cosine over the run. It ends at final_share of optim.lr.
_target_: mctrain.training.optim.Cosine
final_share: 0.0
