# @package _global_
# Minimises the validation WER: mctrain train -m +recipe=NAME +sweep=optuna
# It needs: pip install 'mctrain[optuna]'
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      optim.lr: tag(log, interval(5e-4, 1e-2))
      augment.time_mask_share: interval(0, 0.3)
