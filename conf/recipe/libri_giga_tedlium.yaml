# @package _global_
# libri_giga with TED-LIUM 3 as a third corpus and head.
defaults:
  - libri_giga
  - _self_

name: libri_giga_tedlium
corpora:
  giga:
    weight: 0.7
  tedlium:
    train: {path: "${data_root}/TEDLIUM_release-3", part: train}
    valid: {path: "${data_root}/TEDLIUM_release-3", part: dev}
    test: {path: "${data_root}/TEDLIUM_release-3", part: test}
    weight: 0.1
    download: https://www.openslr.org/51
