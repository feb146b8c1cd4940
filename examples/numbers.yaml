# Predict a number, on a set that needs no download. Copy this file over params.yaml and run `make`.
datasets:
  diabetes: {source: conf/source/diabetes.yaml}

runs:
  diabetes-linear: {dataset: diabetes, recipe: logistic} # ridge regression
  diabetes-blend: {dataset: diabetes, recipe: blend, baseline: diabetes-linear}
  diabetes-no-bmi: {dataset: diabetes, recipe: logistic, ignore: [bmi], baseline: diabetes-linear}
