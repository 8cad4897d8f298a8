# It needs: pip install mlflow
_target_: pytorch_lightning.loggers.MLFlowLogger
experiment_name: mctrain
run_name: ${name}
tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,sqlite:///mlflow.db}
