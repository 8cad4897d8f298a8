# Muon for the encoder's matrices, and AdamW for the rest. It takes momentum, betas and eps.
_target_: mctrain.training.optim.MuonAdamW
