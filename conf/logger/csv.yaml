_target_: lightning.pytorch.loggers.CSVLogger
save_dir: null  # null means the run's folder
name: ""
version: ""
