# The pipeline. It follows params.yaml by itself, so there is nothing to edit here.
# Each stage depends on its own resolved settings and on the source that decides its result, and on nothing else.
# DVC deletes and caches an output as a whole, even a folder. So it caches only single files, and your own are safe.
stages:
  configure:
    meta: {project_format: 4}
    cmd: python src configure
    params:
      - params.yaml:
    deps:
      - conf
      - networks
      - src/steadfit/data/read
      - src/steadfit/data/store.py
      - src/steadfit/files.py
      - src/steadfit/inputs
      - src/steadfit/logits.py
      - src/steadfit/metrics
      - src/steadfit/models
      - src/steadfit/networks
      - src/steadfit/schema
      - src/steadfit/stages/configure
      - src/steadfit/targets.py
      - src/steadfit/tasks
      - src/steadfit/weighting.py
    outs:
      - build/config:
          persist: true
          cache: false # git keeps these small files

  download:
    foreach: ${datasets}
    do:
      cmd: python src download ${key}
      deps:
        - build/config/sources/${key}.yaml
        - ${item.source}
        - src/steadfit/data/read
        - src/steadfit/files.py
        - src/steadfit/schema
        - src/steadfit/stages/download.py
      outs:
        - data/raw/${key}/files.json:
            persist: true # which keeps DVC from restoring a listing that preprocess found to be wrong

  preprocess:
    foreach: ${datasets}
    do:
      cmd: python src preprocess ${key}
      deps:
        - build/config/datasets/${key}.yaml
        - data/raw/${key}/files.json
        - ${item.source}
        - src/steadfit/data
        - src/steadfit/files.py
        - src/steadfit/inputs
        - src/steadfit/logits.py
        - src/steadfit/metrics
        - src/steadfit/models/trained
        - src/steadfit/report
        - src/steadfit/schema
        - src/steadfit/stages/preprocess.py
        - src/steadfit/statistics
        - src/steadfit/targets.py
        - src/steadfit/tasks
        - src/steadfit/weighting.py
      outs:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/audit.json
        - data/processed/${key}/origin.json
        - data/processed/${key}/x.npy
        - data/processed/${key}/y.npy
        - data/processed/${key}/folds.npy
        - data/processed/${key}/examples.parquet
        - data/processed/${key}/cells.parquet
        - data/processed/${key}/unlabelled.npy
        - data/processed/${key}/unlabelled.parquet
        - reports/datasets/${key}/index.html

  train:
    foreach: ${runs}
    do:
      cmd: python src train ${key}
      deps:
        - build/config/runs/${key}.yaml
        - build/encoders/${key} # a link to the run's encoder, if that is a folder
        - data/processed/${item.dataset}/dataset.json # it holds the hash of the arrays
        - src/steadfit/data/store.py
        - src/steadfit/files.py
        - src/steadfit/inputs
        - src/steadfit/logits.py
        - src/steadfit/metrics
        - src/steadfit/models
        - src/steadfit/networks
        - src/steadfit/schema
        - src/steadfit/stages/train
        - src/steadfit/targets.py
        - src/steadfit/tasks
        - src/steadfit/weighting.py
      outs:
        - models/${key}/model.json
        - models/${key}/weights.safetensors
        - build/times/${key}.json
        - build/grids/${key}.safetensors # model.json holds its hash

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
        - src/steadfit/data/store.py
        - src/steadfit/explain
        - src/steadfit/files.py
        - src/steadfit/inputs
        - src/steadfit/logits.py
        - src/steadfit/metrics
        - src/steadfit/models
        - src/steadfit/networks
        - src/steadfit/report
        - src/steadfit/schema
        - src/steadfit/stages/evaluate
        - src/steadfit/statistics
        - src/steadfit/targets.py
        - src/steadfit/tasks
        - src/steadfit/weighting.py
      outs:
        - reports/runs/${key}/index.html
        - reports/runs/${key}/predictions.csv
        - reports/runs/${key}/importance.csv
        - reports/runs/${key}/suspects.csv
        - reports/runs/${key}/subgroups.csv
        - reports/runs/${key}/predicted.npy
        - reports/runs/${key}/val_log_probabilities.npy
        - reports/runs/${key}/test_log_probabilities.npy
        - reports/runs/${key}/seeds.json
        - reports/runs/${key}/curves.csv
        - reports/runs/${key}/layers.csv
        - reports/runs/${key}/grid.csv
        - reports/runs/${key}/effects.csv
        - build/costs/${key}.json
      metrics:
        - reports/runs/${key}/metrics.json:
            cache: false

  compare:
    cmd: python src compare
    params:
      - params.yaml: # so that a stage follows configure, and notices an edit that configure missed
    deps:
      - build/config
      - build/costs
      - build/times
      - data/processed
      - models
      - reports/runs
      - src/steadfit/data/store.py
      - src/steadfit/files.py
      - src/steadfit/inputs
      - src/steadfit/logits.py
      - src/steadfit/metrics
      - src/steadfit/models/trained
      - src/steadfit/report
      - src/steadfit/schema
      - src/steadfit/stages/compare
      - src/steadfit/statistics
      - src/steadfit/targets.py
      - src/steadfit/tasks
      - src/steadfit/weighting.py
    outs:
      - build/comparisons.json # each dataset's part of the next three, for MLflow
      - reports/index.html
      - reports/summary.md
      - reports/comparison.json:
          persist: true # which keeps DVC from taking the stage from its cache, so that it prints and logs the scores
    plots:
      - reports/curves.csv:
          template: conf/curves.json
          title: Learning curves
          x: epoch
          y: val_score
