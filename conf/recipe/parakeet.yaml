# @package _global_
# Three heads on one frozen Parakeet: spelled letters and numbers, digits at 8 kHz, and read prose.
name: parakeet
init_from: nvidia/parakeet-tdt-0.6b-v3
corpora:
  an4:
    train: {path: "${data_root}/an4", part: train}
    test: {path: "${data_root}/an4", part: test}
    hold_out: 0.06
    weight: 0.6
    download: https://github.com/cmusphinx/an4
  fsdd:
    train: {path: "${data_root}/fsdd", part: train}
    test: {path: "${data_root}/fsdd", part: test}
    hold_out: 0.06
    weight: 0.2
    download: https://github.com/Jakobovski/free-spoken-digit-dataset
  ljspeech:
    train: ${data_root}/LJSpeech-1.1
    hold_out: 0.2
    weight: 0.2
    download: https://keithito.com/LJ-Speech-Dataset
mix:
  epoch_hours: 0.5 # however much of LJSpeech there is
