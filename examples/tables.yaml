# Your own spreadsheet. Copy this file over params.yaml, set `source` and `target`, and run `make`.
# These two are the Palmer penguins (Gorman, Horst and Hill; CC0), tidied and as recorded.
datasets:
  penguins: {source: data/penguins.csv, target: species}
  penguins-raw: {source: data/penguins_raw.csv, target: Species}

runs:
  penguins-dense: {dataset: penguins, recipe: dense}
  penguins-raw-dense: {dataset: penguins-raw, recipe: dense}
