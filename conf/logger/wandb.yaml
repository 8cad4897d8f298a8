# It needs: pip install wandb
_target_: pytorch_lightning.loggers.WandbLogger
project: mctrain
name: ${name}
