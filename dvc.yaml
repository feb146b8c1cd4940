# The pipeline. It follows params.yaml by itself, so there is nothing to edit here.
# Each stage depends on its own resolved settings and on the source that decides its result, and on nothing else.
stages:
  configure:
    cmd: python src configure
    params:
      - params.yaml:
    deps:
      - conf
      - networks
      - src/steadfit/configure
      - src/steadfit/own_code.py
      - src/steadfit/schema
    outs:
      - build/config

  download:
    foreach: ${datasets}
    do:
      cmd: python src download ${key}
      deps:
        - build/config/sources/${key}.yaml
        - ${item.source}
        - src/steadfit/inputs/clutter.py
        - src/steadfit/prepare/download.py
        - src/steadfit/prepare/listing.py
        - src/steadfit/schema
      outs:
        - data/raw/${key}

  preprocess:
    foreach: ${datasets}
    do:
      cmd: python src preprocess ${key}
      deps:
        - build/config/datasets/${key}.yaml
        - data/raw/${key}
        - src/steadfit/inputs
        - src/steadfit/prepare
        - src/steadfit/schema
        - src/steadfit/store.py
      outs:
        - data/processed/${key}

  train:
    foreach: ${runs}
    do:
      cmd: python src train ${key}
      deps:
        - build/config/runs/${key}.yaml
        - data/processed/${item.dataset}
        - src/steadfit/bundle
        - src/steadfit/metrics.py
        - src/steadfit/models
        - src/steadfit/schema
        - src/steadfit/store.py
        - src/steadfit/train
      outs:
        - models/${key}
        - build/times/${key}.json

  evaluate:
    foreach: ${runs}
    do:
      cmd: python src evaluate ${key}
      deps:
        - models/${key}
        - data/processed/${item.dataset}
        - src/steadfit/bundle
        - src/steadfit/evaluate
        - src/steadfit/metrics.py
        - src/steadfit/models
        - src/steadfit/report
        - src/steadfit/schema
        - src/steadfit/statistics.py
        - src/steadfit/store.py
      outs:
        - reports/runs/${key}/index.html
        - reports/runs/${key}/predictions.csv
        - reports/runs/${key}/predicted.npy
        - reports/runs/${key}/seeds.json
      metrics:
        - reports/runs/${key}/metrics.json:
            cache: false
      plots:
        - reports/runs/${key}/curves.csv:
            x: epoch
            y: val_accuracy

  compare:
    cmd: python src compare
    deps:
      - build/config/compare.yaml
      - build/times
      - data/processed
      - models
      - reports/runs
      - src/steadfit/bundle
      - src/steadfit/compare
      - src/steadfit/metrics.py
      - src/steadfit/report
      - src/steadfit/schema
      - src/steadfit/statistics.py
      - src/steadfit/store.py
    outs:
      - reports/index.html
      - reports/summary.md
      - reports/comparison.json
      - reports/datasets
