# The pipeline. It follows params.yaml by itself, so there is nothing to edit here.
# Each stage depends on its own resolved settings and on the source that decides its result, and on nothing else.
# DVC deletes a stage's outputs before it runs. So they are named file by file, or persist, and your own files are safe.
stages:
  configure:
    meta: {project_format: 2}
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
      - build/config:
          persist: true

  download:
    foreach: ${datasets}
    do:
      cmd: python src download ${key}
      deps:
        - build/config/sources/${key}.yaml
        - ${item.source}
        - src/steadfit/data/download.py
      outs:
        - data/raw/${key}/files.json

  preprocess:
    foreach: ${datasets}
    do:
      cmd: python src preprocess ${key}
      deps:
        - build/config/datasets/${key}.yaml
        - data/raw/${key}/files.json
        - src/steadfit/data
      outs:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/audit.json
        - data/processed/${key}/x.npy
        - data/processed/${key}/y.npy
        - data/processed/${key}/folds.npy
        - data/processed/${key}/examples.parquet
        - data/processed/${key}/cells.parquet

  train:
    foreach: ${runs}
    do:
      cmd: python src train ${key}
      deps:
        - build/config/runs/${key}.yaml
        - data/processed/${item.dataset}/dataset.json # it holds the hash of the arrays
        - src/steadfit/train
      outs:
        - models/${key}/model.json
        - models/${key}/weights.safetensors
        - build/times/${key}.json

  evaluate:
    foreach: ${runs}
    do:
      cmd: python src evaluate ${key}
      deps:
        - models/${key}/model.json # it holds the hash of the weights
        - data/processed/${item.dataset}/dataset.json
        - data/processed/${item.dataset}/audit.json
        - data/processed/${item.dataset}/examples.parquet
        - data/processed/${item.dataset}/cells.parquet
        - src/steadfit/evaluate
      outs:
        - reports/runs/${key}/index.html
        - reports/runs/${key}/predictions.csv
        - reports/runs/${key}/predicted.npy
        - reports/runs/${key}/val_log_probabilities.npy
        - reports/runs/${key}/test_log_probabilities.npy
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
      - src/steadfit/compare
    outs:
      - reports/index.html
      - reports/summary.md
      - reports/comparison.json
      - reports/datasets:
          persist: true
