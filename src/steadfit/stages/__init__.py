"""The six stages of `dvc.yaml`: configure, download, preprocess, train, evaluate and compare."""
