"""The `configure` stage: from `params.yaml` and `conf/` to checked settings for each stage."""
