# @package _global_
# How much results vary by chance: mctrain train -m +recipe=NAME +sweep=seeds
hydra:
  sweeper:
    params:
      seed: 0,1,2
