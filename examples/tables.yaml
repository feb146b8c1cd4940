# Your own spreadsheet. Copy this file over params.yaml, set `source` and `target`, and run `make`.
# These are the Palmer penguins (Gorman, Horst and Hill; CC0), as they were recorded.
datasets:
  penguins: {source: data/penguins_raw.csv, target: Species, metric: log_loss}

runs:
  penguins-blend: {dataset: penguins, recipe: blend} # the first choice for a table
  penguins-dense: {dataset: penguins, recipe: dense} # the network alone
  penguins-logistic: {dataset: penguins, recipe: logistic} # was a network needed?
  penguins-no-island: {dataset: penguins, recipe: logistic, ignore: [Island], baseline: penguins-logistic}
