#!/bin/sh
# The sweeps of docs/study.md. Arguments, such as data_root=/data, go to each.
set -e
sweep() {
  name=$1
  shift
  mctrain train -m +recipe=an4_fsdd_study +sweep=seeds "run_dir=runs/study/$name" "$@"
}
sweep mixed "$@"
sweep per_corpus mix.batches=per_corpus "$@"
sweep mux mix.sampler=mux "$@"
sweep zip mix.sampler=zip "$@"
sweep shared_head corpora.fsdd.head=an4 "$@"
# Alone, a corpus is heard for as long, and in as many steps, as in the mix.
sweep an4_alone corpora.fsdd.weight=0 mix.epoch_hours=0.8 batch.max_seconds=24 "$@"
sweep fsdd_alone corpora.an4.weight=0 mix.epoch_hours=0.2 batch.max_seconds=6 "$@"
python "$(dirname "$0")/summarize.py" runs/study runs/study/curves.svg
