"""All of MLflow. The saved files are the record, so what MLflow shows can be rebuilt from them."""
