"""What MLflow shows of a run. The saved files are the record, so all of it can be rebuilt from them."""
