early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: valid/wer
  patience: 5 # validations
