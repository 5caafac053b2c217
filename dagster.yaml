# For `dg dev` and `dagster dev` in the checkout. `bookdim ui` writes its own in the data directory.
telemetry:
  enabled: false
python_logs:
  python_log_level: INFO
run_queue:
  max_concurrent_runs: 1
nux:
  enabled: false
