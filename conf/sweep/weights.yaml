# @package _global_
# How much of a corpus to take, against b's 0.4: mctrain train -m +recipe=demo +sweep=weights
hydra:
  sweeper:
    params:
      corpora.a.weight: 0.1,0.4,1.6
