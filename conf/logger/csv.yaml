# Writes RUN_DIR/csv/version_N/metrics.csv, with a new N each time that the run resumes.
_target_: pytorch_lightning.loggers.CSVLogger
name: csv
