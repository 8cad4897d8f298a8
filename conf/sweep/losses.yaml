# @package _global_
# Two transducer losses, with and without CTC: mctrain train -m +recipe=NAME +sweep=losses
hydra:
  sweeper:
    params:
      loss.variant: regular,modified
      head.ctc.weight: 0,0.5
