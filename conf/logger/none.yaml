# No logger. The run still writes metrics.jsonl.
{}
